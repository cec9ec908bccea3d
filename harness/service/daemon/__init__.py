"""The per-user daemon: starting it, reaching it, keeping it warm, and continuing its runs after a crash."""
