"""Finding out whether a change's tests fail without it and pass with it, every time."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

from harness.base.settings import Config
from harness.entries.cases import Case, Check
from harness.entries.repository import Repository
from harness.features.mining.candidates import Candidate
from harness.features.mining.runners import without_failures
from harness.git.command import Git
from harness.proof.jobs import Finding
from harness.proof.site import Site, site_for

RUNS = 3  # on each side of the fix
Outcome = Literal["case", "no test to run", "passes before", "fails after", "flaky", "too slow", "no set-up"]


@dataclass(frozen=True)
class Verdict:
    outcome: Outcome
    command: str = ""
    detail: str = ""


async def tried(
    repository: Repository,
    config: Config,
    environ: Mapping[str, str],
    git: Git,
    candidate: Candidate,
    case: Case,
) -> Verdict:
    """`case` is what the candidate would become. Both sides have the environment that an attempt gets."""
    (check,) = case.checks
    async with site_for(repository, config, case, environ) as before:
        if (first := await _run(before, check)).passed or first.timed_out:
            return Verdict("passes before" if first.passed else "too slow")
        async with site_for(repository, config, case, environ) as after:
            await asyncio.to_thread(after.change, _files(git, candidate))
            fixed = await _run(after, check)
            if not fixed.passed and (narrower := without_failures(check.value, fixed.detail)):
                check = replace(check, value=narrower)
                if (fixed := await _run(after, check)).passed and (await _run(before, check)).passed:
                    return Verdict("passes before")
            if not fixed.passed:
                return Verdict("fails after", detail=fixed.detail)
            for _ in range(RUNS - 1):
                if (await _run(before, check)).passed or not (await _run(after, check)).passed:
                    return Verdict("flaky")
    return Verdict("case", check.value)


async def _run(site: Site, check: Check) -> Finding:
    return (await site.check([check]))[0]


def _files(git: Git, candidate: Candidate) -> dict[str, tuple[str, bytes] | None]:
    kept = {path: each.after for path, each in candidate.fix.items() if each.after}
    contents = git.blobs(oid for _, oid in kept.values())
    written = {path: (kept[path][0], data or b"") for path, data in zip(kept, contents, strict=True)}
    return dict.fromkeys(candidate.fix) | written
