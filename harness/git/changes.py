"""Making a change to HEAD, the refs, the stash and the index of a checkout, as a whole. See `shadow.py`."""

import os
import shlex
import shutil
import subprocess
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from harness.base.text import encodable
from harness.git import switch
from harness.git.command import Git, complaint, records
from harness.git.landing import NotLanded, turn_at
from harness.git.shadow import INTENDED, Change, State, objects_of, state_of

KEPT = "refs/harness/kept"  # Its reflog holds what a change displaced, so that `git gc` leaves that.
_LOCK = """\
set -e; trap '' HUP INT TERM; tries=0
until (set -C; printf %s {ours} > index.lock) 2> /dev/null; do
  [ $((tries += 1)) -lt 40 ] || {{ echo "another Git process holds $PWD/index.lock" >&2; exit 1; }}
  sleep 0.05
done
trap 'rm -f index.lock' EXIT
[ ! -e HEAD.lock ] || {{ echo "another Git process holds $PWD/HEAD.lock" >&2; exit 1; }}
[ ! -e index ] || [ index -ef {seen} ] || cmp -s index {seen} || exit {stale}
"""


def present(git: Git, git_dir: Path) -> State:
    def output(*args: str, check: bool = True) -> str:
        return os.fsdecode(git.raw(*args) if check else git.attempt(*args).stdout)

    return state_of(output, git_dir)


def combined(changes: Iterable[Change]) -> Change:
    """What they come to, one after another."""
    whole: Change = {}
    for change in changes:
        whole |= {key: (whole.get(key, pair)[0], pair[1]) for key, pair in change.items()}
    return {key: (old, new) for key, (old, new) in whole.items() if old != new}


def part(change: Change, prefix: str) -> Change:
    return {key.removeprefix(prefix): pair for key, pair in change.items() if key.startswith(prefix)}


def described(change: Change) -> tuple[str, ...]:
    kinds = {"refs/heads/": "the branch ", "refs/tags/": "the tag ", "refs/remotes/": "the remote branch "}
    words = [encodable(f"{kind}{name}") for prefix, kind in kinds.items() for name in part(change, prefix)]
    words += ["HEAD"] if "HEAD" in change else []
    words += [f"the {name}" for name in ("stash", "index") if part(change, f"{name}/")]
    return tuple(words or ["the state of a merge"] * bool(change))


def make(git: Git, git_dir: Path, change: Change, reflog: str) -> None:
    """Refused unless each key is as the change found it. The last steps outlive the caller."""
    with turn_at(git_dir) as turn:
        scratch = git_dir / "harness-change"
        for _ in range(5):  # An editor's `git status` may rewrite the index meanwhile.
            shutil.rmtree(scratch, ignore_errors=True)
            scratch.mkdir()
            try:
                for name in ("seen", "draft"):
                    with suppress(FileNotFoundError):
                        shutil.copy2(git_dir / "index", scratch / name)
                now = present(git, git_dir)
                if stale := next((key for key, (old, _) in change.items() if now.get(key) != old), None):
                    raise NotLanded(f"another program changed {stale} meanwhile. Try again")
                lock = {"ours": shlex.quote(switch.OURS.decode()), "seen": f"{scratch.name}/seen"}
                steps = "\n".join(_steps(git, scratch, change, now, reflog))
                (scratch / "steps").write_bytes(os.fsencode(_LOCK.format(**lock, stale=switch.STALE) + steps))
                done = subprocess.run(
                    ["/bin/sh", scratch / "steps"],
                    cwd=git_dir,
                    env=git.environ | git.identity() | {"PATH": os.defpath},
                    capture_output=True,
                    pass_fds=[turn],
                    start_new_session=True,
                )
            finally:
                shutil.rmtree(scratch, ignore_errors=True)
            if done.returncode != switch.STALE:
                break
        if done.returncode:
            raise NotLanded(complaint(done))


def _steps(git: Git, scratch: Path, change: Change, now: State, reflog: str) -> Iterator[str]:
    """Lines for a shell in Git's folder. The one that may well fail, that of the refs, comes early."""

    def line(*args: str) -> str:
        return shlex.join([*git.command, *args])

    def file(name: str, text: str) -> str:
        (scratch / name).write_bytes(os.fsencode(text))
        return f"{scratch.name}/{name}"

    yield from (line("update-ref", "--create-reflog", KEPT, oid) for oid in _displaced(git, change))
    if refs := part(change, "refs/"):
        rows = (
            f"update refs/{name}\0{new or '0' * len(old or '')}\0{old or '0' * len(new or '')}\0"
            for name, (old, new) in refs.items()
        )
        update = line("update-ref", "-m", reflog, "--no-deref", "-z", "--stdin")
        yield f"{update} < {file('refs', ''.join(rows))}"
    if head := change.get("HEAD", (None, None))[1]:
        verb = ("symbolic-ref",) if head.startswith("refs/") else ("update-ref", "--no-deref")
        yield line(*verb, "-m", reflog, "HEAD", head)
    if entries := part(change, "index/"):
        _draft_index(git, scratch / "draft", entries)
        yield f"mv -f {scratch.name}/draft index"
    for name, (_, text) in part(change, "file/").items():
        yield f"rm -f {name}" if text is None else f"mv -f {file(name, text)} {name}"
    stashes, changed = [key[6:] for key in now if key.startswith("stash/")], part(change, "stash/")
    for oid in [oid for oid in stashes if oid in changed]:
        yield line("stash", "drop", "--quiet", f"stash@{{{len(stashes) - 1 - stashes.index(oid)}}}")
        stashes.remove(oid)
    for oid, (_, message) in changed.items():
        if message is not None:
            yield line("update-ref", "--create-reflog", "-m", message or "-", "refs/stash", oid)


def _displaced(git: Git, change: Change) -> list[str]:
    """The commits, and then a tree of the blobs, which also keeps the ref out of `git log --all`."""
    olds = {key: objects_of(key, old) for key, (old, _) in change.items() if not key.startswith("file/")}
    blobs = {oid for key, oids in olds.items() if key.startswith("index/") for oid in oids}
    if not (commits := {oid for oids in olds.values() for oid in oids} - blobs) and not blobs:
        return []
    rows = records(f"100644 blob {oid}\t{oid}" for oid in blobs)
    return [*commits, git("mktree", "-z", "--missing", stdin=rows)]


def _draft_index(git: Git, draft: Path, entries: Change) -> None:
    env, zero = {"GIT_INDEX_FILE": str(draft)}, "0" * len(git("hash-object", "--stdin"))
    values = {path: new for path, (_, new) in entries.items() if new}
    rows = [f"0 {zero}\t{path}" for path in entries]
    rows += (
        f"{row[2:]}\t{path}" for path, new in values.items() if new != INTENDED for row in new.splitlines()
    )
    git(
        "update-index", "-z", "--force-write-index", "--replace", "--index-info", stdin=records(rows), env=env
    )
    if sparse := [path for path, new in values.items() if new.startswith("S")]:
        git("update-index", "-z", "--skip-worktree", "--stdin", stdin=records(sparse), env=env)
    if intended := [path for path, new in values.items() if new == INTENDED]:
        from_input = ("--pathspec-from-file=-", "--pathspec-file-nul")
        git("add", "--intent-to-add", "--force", *from_input, stdin=records(intended), env=env)
    git.attempt("update-index", "-q", "--unmerged", "--ignore-submodules", "--refresh", env=env)
