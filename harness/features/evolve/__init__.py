"""Evolving: a search over harnesses, whose candidates are commits and whose result is a branch."""
