"""Ending a kernel or a command that takes memory or processes without bound, before the machine suffers.

Resource limits cannot do this alone: they count one process's address space, and do not bind root.
"""

import os
import resource
import signal
import time
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

import psutil

SECONDS = 0.1  # between two checks
_TIMES_WHAT_IS_FREE = 4  # so by default a group ends at four fifths of the memory that it could have had
_THREADS_PER_PROCESS = 4
_SURGE = 64  # new tasks on the machine between two checks


class Ceiling:
    """Watches process groups, each with the descendants that have left it."""

    def __init__(self, gigabytes: float | None, processes: int) -> None:
        self._gigabytes, self._processes = gigabytes, processes
        self._leaders: dict[int, int | None] = {}  # of every process seen; None for another's
        self._due, self._tasks = time.monotonic() + SECONDS, _tasks()

    def enter(self) -> None:
        """In a group's new leader: have the system itself catch what happens between two checks."""
        with suppress(OSError):
            Path("/proc/self/oom_score_adj").write_text("1000")
        # This limit counts all of the user's threads, so it leaves much room for other programs.
        most, (soft, hard) = (
            self._tasks + 8192 + 8 * self._processes,
            resource.getrlimit(resource.RLIMIT_NPROC),
        )
        if soft == resource.RLIM_INFINITY or soft > most:
            resource.setrlimit(resource.RLIMIT_NPROC, (most, hard))

    def enforce(self, leaders: Collection[int]) -> dict[int, str]:
        """Kill each group that is over a limit, and say why, by its leader."""
        if not leaders:  # Nothing is looked at until there is one again, and ids are reused meanwhile.
            self._leaders, self._due = {}, time.monotonic() + SECONDS
        if time.monotonic() < self._due:
            return {}
        # Among hundreds of new processes we would get no time to count, so they wait meanwhile.
        before, self._tasks = self._tasks, _tasks()
        paused = [-leader for leader in leaders] if self._tasks - before > _SURGE else []
        _send(paused, signal.SIGSTOP)
        ended = {}
        try:
            for leader, members in self._groups(leaders).items():
                if excess := self._excess(members):
                    ended[leader] = f"[Ended, with all that it started: {excess}.]"
                    self._kill(leader, leaders)
        finally:
            _send(paused, signal.SIGCONT)
        self._due = time.monotonic() + SECONDS / 2
        return ended

    def _groups(self, leaders: Collection[int]) -> dict[int, list[int]]:
        pids = psutil.pids()
        self._leaders = {pid: self._leaders[pid] for pid in pids if pid in self._leaders}
        groups = defaultdict(list)
        for pid in pids:
            if (leader := self._leader_of(pid, leaders)) in leaders and leader:
                groups[leader].append(pid)
        return groups

    def _leader_of(self, pid: int, leaders: Collection[int]) -> int | None:
        line = []
        with suppress(OSError, psutil.Error):
            while pid > 1 and pid not in self._leaders:
                line.append(pid)
                if (group := os.getpgid(pid)) in leaders:
                    self._leaders[pid] = group
                else:
                    pid = psutil.Process(pid).ppid()
        leader = self._leaders.get(pid)
        self._leaders.update(dict.fromkeys(line, leader))
        return leader

    def _excess(self, members: list[int]) -> str | None:
        if len(members) > self._processes:
            return f"it had over {self._processes:,} processes (sandbox.processes)"
        allowed = (self._gigabytes or 0) * 1e9 or _TIMES_WHAT_IS_FREE * psutil.virtual_memory().available
        resident = threads = 0
        for pid in members:
            with suppress(psutil.Error):
                process = psutil.Process(pid)
                resident, threads = resident + process.memory_info().rss, threads + process.num_threads()
        if threads > (most := _THREADS_PER_PROCESS * self._processes):
            return f"it had over {most:,} threads (sandbox.processes)"
        if resident > allowed and (held := sum(map(_own_memory, members))) > allowed:
            return f"it held {held / 1e9:.1f} GB of memory, which is over its limit (sandbox.memory)"
        return None

    def _kill(self, leader: int, leaders: Collection[int]) -> None:
        """Those outside the group are stopped first, so that none forks a successor meanwhile."""
        _send([-leader], signal.SIGSTOP)
        stopped: set[int] = set()
        while running := set(self._groups(leaders)[leader]) - stopped:
            _send(running, signal.SIGSTOP)
            stopped |= running
        _send(stopped, signal.SIGKILL)


def _tasks() -> int:
    """How many processes and threads the whole machine has, where Linux says so."""
    try:
        return int(Path("/proc/loadavg").read_text().split()[3].partition("/")[2])
    except OSError:
        return 0


def _own_memory(pid: int) -> int:
    """Forks share pages, which their resident sizes would count once for each."""
    try:
        memory = psutil.Process(pid).memory_full_info()
    except psutil.Error:
        return 0
    return int(getattr(memory, "pss", memory.uss))


def _send(pids: Collection[int], number: int) -> None:
    """A negative id names a group."""
    for pid in pids:
        with suppress(OSError):
            os.kill(pid, number)
