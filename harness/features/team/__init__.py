"""Edits on their way to and from a team: pull requests out, and merges and refusals back."""
