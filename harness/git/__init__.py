"""Changing a Git repository: one way to write a commit, and one way to land it in a checkout."""
