"""Running agents: the loop, and the policies that it consults."""
