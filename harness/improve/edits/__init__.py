"""Self-edits: the one path that commits them, their evidence, their states, and what a person decides."""
