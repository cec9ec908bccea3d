"""The policies through which a run learns. A new module here joins them; see `runtime.policy`."""
