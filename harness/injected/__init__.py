"""The kernel's side. It runs in the sandbox under a private name, and imports no other part of the runner."""
