"""Handing jobs to an executor, several at a time, under one cost cap."""

import asyncio
from collections import Counter, deque
from collections.abc import Callable, Iterable
from dataclasses import replace

from harness.improve.evals.jobs import Attempt, Executor, Job, Lost

_TRIES = 3  # for a job whose machine is lost


class Dispatch:
    """Each job in flight holds a share of the cap that it cannot pass, so together they cannot pass the cap.

    A job that outgrows its share is made again alone, with all that is left. If that is too little, the
    work ends there.
    """

    def __init__(self, executor: Executor, width: int, cap: float | None) -> None:
        self._executor, self._width, self._cap = executor, width, cap
        self._flying: dict[
            asyncio.Task[Attempt], tuple[Job, bool]
        ] = {}  # and whether it had all that was left
        self._waiting: deque[Job] = deque()
        self._losses: Counter[tuple[str, str, int]] = Counter()
        self._written_off = 0.0  # the shares of lost jobs, which may have been spent
        self.spent = 0.0  # as far as it is known
        self.capped = False

    async def run(self, jobs: Iterable[Job], done: Callable[[Attempt], None]) -> None:
        self._waiting.extend(jobs)
        try:
            while self._launch():
                finished, _ = await asyncio.wait(self._flying, return_when=asyncio.FIRST_COMPLETED)
                for task in finished:
                    if attempt := self._land(task, *self._flying.pop(task)):
                        done(attempt)
        finally:
            for task in self._flying:
                task.cancel()
            await asyncio.gather(*self._flying, return_exceptions=True)

    def _launch(self) -> bool:
        while self._waiting and len(self._flying) < self._width and not self.capped:
            sharers = min(self._width - len(self._flying), len(self._waiting))
            job = self._waiting.popleft()
            if self._cap is not None:
                held = sum(other.allowance or 0.0 for other, _ in self._flying.values())
                job = replace(
                    job, allowance=max(self._cap - self.spent - self._written_off - held, 0) / sharers
                )
            alone = sharers == 1 and not self._flying
            self._flying[asyncio.create_task(self._executor.attempt(job))] = job, alone
        return bool(self._flying)

    def _land(self, task: asyncio.Task[Attempt], job: Job, alone: bool) -> Attempt | None:
        try:
            attempt = task.result()
        except Lost as error:
            self._written_off += job.allowance or 0.0
            self._losses[key := (job.arm.label, job.case.name, job.repeat)] += 1
            if self._losses[key] >= _TRIES:
                return replace(Attempt.of(job), reason=str(error))
        else:
            self.spent += (attempt.usage.cost_usd or 0.0) + (attempt.judge_usage.cost_usd or 0.0)
            if attempt.outcome != "cut":
                return attempt
            self._width, self.capped = 1, alone
        self._waiting.appendleft(job)
        return None
