"""Git Harness beside its peers, in one run, against one scripted server: `make bench`."""
