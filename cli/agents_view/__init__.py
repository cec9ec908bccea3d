"""The agents view: every run and child of a harness, read from their logs."""
