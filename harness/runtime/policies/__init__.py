"""The policies that every run has. A new module here joins them; see `runtime.policy`."""
