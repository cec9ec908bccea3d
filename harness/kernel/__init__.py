"""The host's side of kernels: the template process, its sandbox, cells and snapshots."""
