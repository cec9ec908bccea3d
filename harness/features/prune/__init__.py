"""Forgetting: finding entries that a harness is better without, and proposing to delete them."""
