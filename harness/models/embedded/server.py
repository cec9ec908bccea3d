"""The process that serves one model on loopback. It holds an inherited lock, and exits when idle."""

import json
import os
import re
import secrets
import sys
import time
from pathlib import Path


def main(weights: str, window: str, address_file: str, idle_seconds: str, slots: str) -> None:
    import xllamacpp

    os.umask(0o077)
    key = secrets.token_urlsafe(32)
    params = xllamacpp.CommonParams()
    params.model.path = weights
    params.hostnames = ["127.0.0.1"]
    params.port = 0
    params.api_keys = [key]
    params.n_ctx = int(window) * int(slots)
    params.n_parallel = int(slots)
    if params.n_parallel > 1:  # With a cache each, an idle slot between two busy ones splits their batch.
        params.kv_unified, params.kv_unified_per_slot, params.cache_idle_slots = True, int(window), False
    params.cache_ram_mib = 1024  # the prefixes of conversations that wait their turn
    params.endpoint_metrics = True
    params.ui = False
    params.verbosity = 2
    params.cpuparams.n_threads = params.cpuparams_batch.n_threads = _threads()
    server = xllamacpp.Server(params)

    address = Path(address_file)
    draft = address.with_suffix(".new")
    draft.write_text(json.dumps({"url": f"{server.listening_address}/v1", "key": key, "pid": os.getpid()}))
    draft.replace(address)
    idle, used, seen = float(idle_seconds), time.monotonic(), ""
    while time.monotonic() - used < idle and address.exists():
        time.sleep(min(idle / 4, 2))
        metrics = server.handle_metrics()
        counters = "".join(re.findall(r"^\S+_total .*", metrics, re.MULTILINE))
        if counters != seen or re.search(r"^\S+requests_(processing|deferred) [1-9]", metrics, re.MULTILINE):
            used, seen = time.monotonic(), counters
    address.unlink(missing_ok=True)
    os._exit(0)  # There is nothing to save, and llama.cpp's threads need not be waited for.


def _threads() -> int:
    """A second thread on one core slows llama.cpp down, and most larger machines count those."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, max(cores // 2, 4), 16)


if __name__ == "__main__":
    main(*sys.argv[1:])
