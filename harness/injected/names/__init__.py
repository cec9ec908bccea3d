"""What a cell finds ready. Each module here adds its `NAMES` to every kernel."""
