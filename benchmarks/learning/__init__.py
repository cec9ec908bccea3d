"""Does a harness learn? `make learn` runs this."""
