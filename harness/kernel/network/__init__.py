"""What a sandbox with no network of its own can still reach: listed hosts, and the servers of its jobs."""
