"""The `git` of a sandbox, in which the project's repository is read-only.

A command that would write runs against a private copy of the repository's state, with its hooks and filters,
and with no more rights than the cell. What it changed goes to the host, which takes all of it or none.

It runs as a script, with the standard library alone. The host trusts nothing that it sends.
"""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn, TypeAlias

# The keys are `HEAD`, the names of refs, `stash/ID`, `index/PATH` and `file/NAME`.
State: TypeAlias = dict[str, str]
Change: TypeAlias = dict[str, tuple[str | None, str | None]]  # what each key was, and what it is

INTENDED = "intended"  # the value of a path after `git add -N`
FILES = (
    "MERGE_HEAD",
    "MERGE_MSG",
    "MERGE_MODE",
    "SQUASH_MSG",
    "CHERRY_PICK_HEAD",
    "REVERT_HEAD",
    "ORIG_HEAD",
)
# These only read, or write what no cell may, so they get the repository as it is.
DIRECT = """
    status log diff show grep blame rev-parse rev-list ls-files ls-tree cat-file describe shortlog merge-base
    for-each-ref show-ref check-ignore check-attr diff-tree diff-index diff-files archive format-patch reflog
    ls-remote var version help clean clone init remote worktree submodule bisect notes replace sparse-checkout
    gc prune repack maintenance hash-object write-tree commit-tree mktree
""".split()  # noqa: SIM905
_FILES_STAY = (
    "add",
    "commit",
    "branch",
    "tag",
    "fetch",
    "push",
    "update-ref",
    "update-index",
    "symbolic-ref",
)
# A person's `--continue` would run what such a folder says, so none is ever handed over.
_STOPPED = {
    "rebase-merge": "rebase",
    "rebase-apply/applying": "am",
    "rebase-apply": "rebase",
    "sequencer": "cherry-pick",
    "MERGE_AUTOSTASH": "merge",
}
_BLOCKED = re.compile(rb"Read-only file system|Device or resource busy|Operation not permitted")
_SETTINGS = """
    gc.auto=0 maintenance.auto=false commit.gpgSign=false tag.gpgSign=false core.splitIndex=false
    core.fsmonitor=false rerere.enabled=false submodule.recurse=false core.logAllRefUpdates=true
"""
_VALUED = ("-C", "-c", "--config-env")


class WriteRefused(Exception):
    pass


def state_of(git: Callable[..., str], git_dir: Path) -> State:
    """`git` gives a command's output. It raises unless it is passed `check=False`."""
    branch = git("symbolic-ref", "--quiet", "HEAD", check=False).strip()
    state = {"HEAD": branch or git("rev-parse", "HEAD").strip()}
    for line in git("for-each-ref", "--format=%(refname) %(objectname) %(symref)").splitlines():
        name, oid, target = line.split(" ")
        state |= {} if target else {name: oid}
    if state.pop("refs/stash", None):
        stashes = git("log", "--no-show-signature", "--walk-reflogs", "--format=%H %gs", "refs/stash", "--")
        for oid, _, message in (line.partition(" ") for line in reversed(stashes.split("\n")[:-1])):
            state[f"stash/{oid}"] = message
    for row in git("ls-files", "-z", "--stage", "-t").split("\0")[:-1]:
        facts, _, path = row.partition("\t")
        state[f"index/{path}"] = f"{state.get(f'index/{path}', '')}{facts}\n"
    intended = git("diff-files", "-z", "--name-only", "--diff-filter=A", "--ignore-submodules")
    state |= {f"index/{path}": INTENDED for path in intended.split("\0")[:-1]}
    for name in FILES:
        with suppress(FileNotFoundError):
            state[f"file/{name}"] = os.fsdecode((git_dir / name).read_bytes())
    return state


def objects_of(key: str, value: str | None) -> list[str]:
    """The ids that this part of a state needs, apart from those of submodules."""
    if value is None:
        return []
    if key.startswith("index/"):
        return re.findall(r"(?m)^\w 1[02]\d{4} (\w+)", value)
    if key.startswith("file/"):
        return value.split() if key.endswith("_HEAD") else []
    return [key[6:]] if key.startswith("stash/") else [] if value.startswith("refs/") else [value]


def _quoted(value: object) -> str:
    return '"' + str(value).replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'


def _records(items: Iterable[str]) -> str:
    return "".join(f"{item}\0" for item in items)


class Shadow:
    def __init__(self, settings: dict[str, Any], folder: Path) -> None:
        self._settings, self._folder = settings, folder
        self._root, self._real, self._common = (Path(settings[key]) for key in ("root", "git_dir", "common"))
        self._before = state_of(lambda *args, **how: self._git(*args, git_dir=self._real, **how), self._real)
        self._hidden: list[str] = []  # protected files that Git is to take for unchanged
        self._began: int | None = None  # when the files were noted, by their own clock

    def _git(
        self, *args: str, check: bool = True, stdin: str = "", git_dir: Path | None = None, **env: str
    ) -> str:
        environ = {name: value for name, value in os.environ.items() if name != "GIT_INDEX_FILE"}
        done = subprocess.run(
            [self._settings["git"], "-c", f"core.hooksPath={os.devnull}", *args],
            cwd=self._root,
            env={**environ, "GIT_DIR": str(git_dir or self._folder), "GIT_LITERAL_PATHSPECS": "1", **env},
            input=os.fsencode(stdin),
            capture_output=True,
        )
        if check and done.returncode:
            raise WriteRefused(os.fsdecode(done.stderr).strip())
        return os.fsdecode(done.stdout)

    def _paths(self, *args: str, **env: str) -> list[str]:
        return self._git(args[0], "-z", *args[1:], **env).split("\0")[:-1]  # type: ignore[arg-type]

    def _write(self, name: str, text: str) -> None:
        (self._folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self._folder / name).write_bytes(os.fsencode(text))

    def build(self, left_out: list[str]) -> None:
        before, folder = self._before, self._folder
        self._write("HEAD", f"{'ref: ' * before['HEAD'].startswith('refs/')}{before['HEAD']}\n")
        self._write("objects/info/alternates", f"{self._common}/objects\n")
        refs = {name: oid for name, oid in before.items() if name.startswith("refs/")}
        stashes = {key[6:]: message for key, message in before.items() if key.startswith("stash/")}
        if ids := list(stashes):
            steps = zip(["0" * len(ids[0]), *ids], ids, strict=False)
            self._write(
                "logs/refs/stash", "".join(f"{a} {b} A <a> 1 +0000\t{stashes[b]}\n" for a, b in steps)
            )
            refs["refs/stash"] = ids[-1]
        self._write("packed-refs", "".join(f"{oid} {name}\n" for name, oid in refs.items()))
        for name in ("refs", "logs", "info"):
            (folder / name).mkdir(exist_ok=True)
        shared = (path.name for path in self._real.glob("sharedindex.*"))
        for name in ("index", "logs/HEAD", "info/sparse-checkout", *FILES, *shared):
            with suppress(FileNotFoundError):
                shutil.copy2(self._real / name, folder / name)
        for path in self._common.glob("refs/remotes/*/HEAD"):
            self._write(str(path.relative_to(self._common)), path.read_text())
        for name in ("hooks", "lfs", "modules", "shallow", "info/attributes"):  # They stay read-only.
            (folder / name).symlink_to(self._common / name)
        exclude = self._common / "info/exclude"
        patterns = (re.sub(r"[\\*?\[ \n]", r"\\\g<0>", f"/{path}") for path in left_out)
        own = os.fsdecode(exclude.read_bytes()) if exclude.exists() else ""
        self._write("info/exclude", "\n".join([own, *patterns, ""]))
        self._write("config", self._config())
        self._git("update-index", "-q", "--unmerged", "--ignore-submodules", "--refresh", check=False)
        if spared := self._settings["spared"]:
            self._hidden = self._paths("diff-files", "--name-only", "--diff-filter=MDT", "--", *spared)
            self._git("update-index", "-z", "--skip-worktree", "--stdin", stdin=_records(self._hidden))

    def _config(self) -> str:
        """The real settings are included. An `includeIf` of theirs would miss, so the name is copied."""
        listed = self._git("config", "-z", "--list", git_dir=self._real).split("\0")[:-1]
        real = dict(item.partition("\n")[::2] for item in listed)
        values = {"core.repositoryformatversion": "1", "core.worktree": self._root}
        values["extensions.objectformat"] = real.get("extensions.objectformat", "sha1")
        values |= dict(setting.split("=") for setting in _SETTINGS.split())
        values["user.name"] = real.get("user.name", "Git Harness")
        values["user.email"] = real.get("user.email") or os.environ.get("EMAIL", "harness@localhost")
        pairs = [("include.path", self._common / "config"), ("include.path", self._real / "config.worktree")]
        lines = ((*key.split("."), _quoted(value)) for key, value in (*pairs, *values.items()))
        return "".join(f"[{section}]\n{name} = {value}\n" for section, name, value in lines)

    def note_files(self, untracked: bool) -> None:
        """As they are now, in an index of their own, in case the command must be taken back."""
        (mark := self._folder / "began").touch()
        self._began = mark.stat().st_ctime_ns
        with suppress(FileNotFoundError):
            shutil.copy2(self._folder / "index", self._folder / "noted")
        self._git("add", "--all" if untracked else "--update", GIT_INDEX_FILE=f"{self._folder}/noted")

    def put_files_back(self) -> None:
        """Only a file that Git can make again is replaced, since others may be writing too."""
        if self._began is None:
            return
        noted = {"GIT_INDEX_FILE": f"{self._folder}/noted"}
        changed = self._paths("diff-files", "--name-only", "--ignore-submodules", **noted)
        new = self._paths("ls-files", "--others", "--exclude-standard", **noted)
        new = [path for path in new if (self._root / path).lstat().st_ctime_ns >= self._began]
        plain = [
            p for p in (*changed, *new) if (self._root / p).is_file() and not (self._root / p).is_symlink()
        ]
        ids = self._git("hash-object", "--stdin-paths", stdin="".join(f"{_quoted(p)}\n" for p in plain))
        known = self._git("cat-file", "--batch-check", stdin=ids).splitlines()
        conflicted = self._paths("diff-files", "--name-only", "--diff-filter=U")
        others = {p for p, line in zip(plain, known, strict=True) if line.endswith("missing")} - {*conflicted}
        for path in (self._root / name for name in new if name not in others):
            with suppress(OSError):  # The folder holds other files.
                path.unlink()
                os.removedirs(path.parent)
        back = _records(path for path in changed if path not in others)
        self._git(
            "checkout-index", "-z", "--force", "--stdin", stdin=back, check=False, git_dir=None, **noted
        )

    def run(self, *args: str) -> int:
        environ = {**os.environ, "GIT_DIR": str(self._folder), "LC_MESSAGES": "C", "LANGUAGE": "C"}
        settings, blocked = (self._folder / "config").read_bytes(), False
        with subprocess.Popen([self._settings["git"], *args], env=environ, stderr=subprocess.PIPE) as git:
            for line in git.stderr or ():
                blocked |= bool(_BLOCKED.search(line))
                os.write(2, line)
        if stopped := next((verb for name, verb in _STOPPED.items() if (self._folder / name).exists()), None):
            self._git(stopped, "--abort", check=False)
            raise WriteRefused(
                f"this {stopped} stopped part-way, and the sandbox leaves none half done. "
                "A plain `git merge`, or `git cherry-pick` of one commit, lets you resolve conflicts"
            )
        if git.returncode < 0:
            raise WriteRefused("it was interrupted")
        if git.returncode and blocked and self._began:
            raise WriteRefused("it would change a file that is read-only here, such as one of the harness")
        if (self._folder / "config").read_bytes() != settings:
            print("sandbox: Git's settings are read-only, so no upstream was recorded.", file=sys.stderr)
        return git.returncode

    def hand_over(self) -> None:
        after = state_of(self._git, self._folder)
        same = {f"index/{path}" for path in self._hidden if after.get(f"index/{path}", "").startswith("S")}
        after |= {key: f"H{after[key][1:]}" for key in same}
        pairs = ((key, (self._before.get(key), after.get(key))) for key in {**self._before, **after})
        if not (change := {key: pair for key, pair in pairs if pair[0] != pair[1]}):
            return
        wanted = [oid for key, (_, new) in change.items() for oid in objects_of(key, new)]
        wanted += (f"^{oid}" for name, oid in self._before.items() if name.startswith("refs/heads/"))
        stdin = "".join(f"{line}\n" for line in wanted)
        pack = self._git("pack-objects", "--revs", "--local", "--stdout", "--quiet", stdin=stdin)
        moved = self._git("log", "--walk-reflogs", "-1", "--format=%gs", "HEAD", "--", check=False).strip()
        ask(self._settings, {"change": change, "reflog": moved}, os.fsencode(pack))


def ask(settings: dict[str, Any], request: dict[str, object], pack: bytes = b"") -> list[str]:
    with socket.socket(socket.AF_UNIX) as line:
        try:
            line.connect(settings["socket"])
            line.sendall(json.dumps(request).encode() + b"\n" + pack)
            line.shutdown(socket.SHUT_WR)
            reply = json.load(line.makefile("rb"))
        except (OSError, ValueError) as error:
            raise WriteRefused(f"the runner did not answer ({error})") from error
    if reply["refusal"]:
        raise WriteRefused(reply["refusal"])
    return list(reply["left_out"])


def transact(settings: dict[str, Any], verb: str, commands: Sequence[Sequence[str]]) -> int:
    """Of several commands, nothing is kept unless all succeed."""
    for number in (signal.SIGINT, signal.SIGTERM):  # Git gets it too, and we clear up after that.
        signal.signal(number, lambda *_: None)
    with tempfile.TemporaryDirectory(prefix="git-") as folder:
        shadow = None
        try:
            left_out = ask(settings, {"adds": verb in ("add", "stage", "stash")})
            shadow = Shadow(settings, Path(folder))
            shadow.build([*settings["spared"], *left_out])
            if verb not in _FILES_STAY:
                shadow.note_files(untracked=verb == "stash")
            code = next(filter(None, (shadow.run(*command) for command in commands)), 0)
            if not code or len(commands) == 1:
                shadow.hand_over()
        except WriteRefused as refusal:
            if shadow:
                shadow.put_files_back()
            print(f"sandbox: Git changed nothing, because {str(refusal).rstrip('.')}.", file=sys.stderr)
            return 1
    return code


def commit(settings: dict[str, Any], message: str, *paths: str) -> int:
    """Just these paths, as they are now."""
    os.chdir(settings["root"])
    named = [f":(literal){path}" for path in paths]
    spared = [f":(exclude,literal){path}" for path in settings["spared"]]
    only = ("commit", "--quiet", "--only", "--message", message, "--", *named, *spared)
    return transact(settings, "add", [("add", "--all", "--", *named), only])


def main(settings: dict[str, Any], args: list[str]) -> NoReturn:
    at = 0
    while at < len(args) and args[at].startswith("-"):
        at += 2 if args[at] in _VALUED else 1
    verb, rest, git = "".join(args[at : at + 1]), args[at + 1 :], settings["git"]
    elsewhere = "GIT_DIR" in os.environ or any(word.startswith("--git-dir") for word in args[:at])
    if verb and verb not in DIRECT and not elsewhere:
        found = subprocess.run([git, *args[:at], "rev-parse", "--absolute-git-dir"], capture_output=True)
        if os.fsdecode(found.stdout).removesuffix("\n") == settings["git_dir"]:
            if verb != "config":
                sys.exit(transact(settings, verb, [args]))
            words = [word.lower() for word in rest if word not in ("--local", "set", "--replace-all")]
            if len(words) == 2 and words[0] == "core.hookspath":  # as a package does when it is installed
                print("sandbox: Git's hooks stay as they were.", file=sys.stderr)
                sys.exit(0)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execv(git, ["git", *args])


if __name__ == "__main__":
    given = json.loads(Path(__file__).with_name("settings.json").read_text())
    if sys.argv[1] == "commit":
        sys.exit(commit(given, *sys.argv[2:]))
    main(given, sys.argv[2:])
