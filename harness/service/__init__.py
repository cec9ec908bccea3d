"""Hosting runs for clients: the operations, the daemon, and the protocols that it speaks."""
