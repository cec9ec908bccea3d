"""Checkpoints of a workspace: keeping its files, comparing them and putting them back."""
