"""Entries on the move: taken from other repositories and tools, and written out for them."""
