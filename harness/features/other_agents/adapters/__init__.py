"""One adapter for each agent whose program we can launch."""
