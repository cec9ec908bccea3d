"""Refining: a run whose input is other runs' trajectories, and whose output is edits that cite them."""
