"""The review page: a server on loopback, what each screen reads, and the same view as one file."""
