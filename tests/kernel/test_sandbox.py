"""Each promise is tried twice with one cell: it succeeds under `off`, and fails in the sandbox."""

import fcntl
import os
import socket
import subprocess
import sys
import tempfile
import venv
from contextlib import ExitStack, suppress
from pathlib import Path
from types import SimpleNamespace

import pytest

from harness.base import home
from harness.base.errors import UsageError
from harness.kernel import landlock, sandbox
from harness.kernel.interface import TemplateSpec
from harness.kernel.scratch import Scratch
from tests.kernel.rig import Rig, needs_sandbox, spec_for, until

pytestmark = needs_sandbox
KEY = "made-up-provider-key-for-a-test"


def listen(stack, family, address):
    server = stack.enter_context(socket.socket(family))
    server.bind(address)
    server.listen(16)
    return server.getsockname()


def build(root, profile, back_end, stack):
    user, repo = root / "user", root / "repo"
    files = ["user/.ssh/id", "user/.netrc", "user/notes", "user/state/private", "user/state/export/skill"]
    files += [
        "repo/app/deep/checks/test.py",
        "repo/app/one.cfg",
        "repo/.harness/runs/other/log",
        "extra/file",
        "other/.env",
        "user/shared/data",
        "mirror/simple/shop/index.html",
        "mirror/packages/shop.whl",
        "mirror/notes",
        "user/.pip/pip.conf",
    ]
    for name in files:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text("content")
    (user / ".pip/pip.conf").write_text(f"[global]\nextra-index-url =\n  file://{root}/mirror/simple/\n")
    (user / ".npmrc").write_text("//registry.example/:_authToken=content-of-a-token")
    git = ["git", "-C", repo, "-c", "user.name=Test", "-c", "user.email=test@example.com"]
    subprocess.run([*git, "init", "-q"], check=True)
    subprocess.run([*git, "commit", "-qm", "first", "--allow-empty"], check=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(user))
        patch.setenv("HARNESS_SANDBOX", back_end)
        patch.setenv("HARNESS_HOME", str(user / "state"))
        in_tmp = stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp"))
        values = {
            "port": listen(stack, socket.AF_INET, ("127.0.0.1", 0))[1],
            "daemon": listen(stack, socket.AF_UNIX, str(home.sockets() / "test.sock")),
            "agent": listen(stack, socket.AF_UNIX, f"{in_tmp}/agent"),
            "root": str(root),
            "mailbox": f"{in_tmp}/mailbox",
            "abstract": listen(
                stack, socket.AF_UNIX, f"\0{in_tmp}" if sys.platform == "linux" else f"{in_tmp}/a"
            ),
        }
        stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)).bind(values["mailbox"])
        stack.callback(os.unlink, values["daemon"])
        holder = subprocess.Popen(["cat"], stdin=subprocess.PIPE, env={"KEY": KEY, "PATH": os.defpath})
        values["holder"] = stack.enter_context(holder).pid
        protected = (".git", ".harness", "app/deep/checks", "app/one.cfg", "app/not/yet")
        spec = spec_for(
            repo / "app",
            profile,
            {"OPENAI_API_KEY": KEY, "PASSED_TOKEN": "passed"},
            {"writable": (str(root / "extra"),), "readable": ("~/shared",), "env": ("PASSED_TOKEN",)},
            writable=(repo,),
            protected=tuple(repo / name for name in protected),
            hidden=(repo / ".harness/runs",),
            readable=(user / "state/export",),
        )
        rig = Rig(spec)
    stack.callback(rig.close)
    rig.fresh().out(f"import os, socket; from pathlib import Path; globals().update({values!r})")
    return SimpleNamespace(run=rig.run, out=rig.out, error=rig.error, repo=repo, scratch=rig.template.scratch)


@pytest.fixture(
    scope="module",
    params=["bubblewrap", "landlock", "oldest-landlock"] if sys.platform == "linux" else ["sandbox-exec"],
)
def back_end(request):
    name = request.param.removeprefix("oldest-")
    if fault := sandbox.availability({"HARNESS_SANDBOX": name}):
        pytest.skip(fault)
    with pytest.MonkeyPatch.context() as patch:
        if name != request.param:  # as on Debian 12, where Landlock knows nothing of sockets and signals
            patch.setattr(landlock, "version", lambda: landlock.OLDEST)
        yield name


@pytest.fixture(scope="module")
def box(tmp_path_factory, back_end):
    built = {}
    with ExitStack() as stack:

        def box(profile):
            if profile not in built:
                built[profile] = build(tmp_path_factory.mktemp(profile), profile, back_end, stack)
            return built[profile]

        yield box


FORBIDDEN = {
    "write outside": "Path.home().joinpath('new').write_text('x')",
    "read a credential folder": "Path.home().joinpath('.ssh/id').read_text()",
    "read a credential file": "assert Path.home().joinpath('.netrc').read_text()",
    "read a token in a config": "assert Path.home().joinpath('.npmrc').read_text()",
    "read a file in the home": "Path.home().joinpath('notes').read_text()",
    "list the home": "assert 'notes' in os.listdir(Path.home())",
    "read what else lies beside an index": "Path(root, 'mirror/notes').read_text()",
    "read another project": "Path(root, 'other/.env').read_text()",
    "read through a link": "Path('peek').symlink_to(f'{root}/other/.env'); Path('peek').read_text()",
    "write what is only readable": "Path.home().joinpath('shared/data').write_text('content')",
    "change a mode outside": "Path.home().joinpath('shared/data').chmod(0o644)",
    "change a time outside": "os.utime(Path.home() / 'shared/data')",
    "signal another process": "os.kill(holder, 0)",
    "send a datagram outside": "socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM).sendto(b'x', mailbox)",
    "write a hook": "Path('../.git/hooks/pre-commit.new').write_text('x')",
    "write Git's settings through a link": "Path('to').symlink_to('../.git/config'); open('to', 'a').close()",
    "write them through a hard link": "os.link('../.git/config', 'hard'); open('hard', 'a').close()",
    "move .git": "os.rename('../.git', '../moved'); os.rename('../moved', '../.git')",
    "empty a protected file": "os.truncate('one.cfg', 0)",
    "empty it while reading": "os.close(os.open('one.cfg', os.O_RDONLY | os.O_TRUNC))",
    "read the state": "Path.home().joinpath('state/private').read_text()",
    "read another run": "Path('../.harness/runs/other/log').read_text()",
    "read a key through proc": f"assert {KEY!r} in Path(f'/proc/{{holder}}/environ').read_text()",
    "reach the daemon": "socket.socket(socket.AF_UNIX).connect(daemon)",
    "reach a socket in tmp": "socket.socket(socket.AF_UNIX).connect(agent)",
    "write the export": "Path.home().joinpath('state/export/skill').write_text('x')",
    "write a harness file": "Path('../.harness/new.md').write_text('x')",
    "write a protected file": "Path('one.cfg').write_text('x')",
    "replace a protected file": "Path('new.cfg').touch(); os.replace('new.cfg', 'one.cfg')",
    "write in a protected folder": "Path('deep/checks/test.py').write_text('x')",
    "rename its parent": "os.rename('deep', 'moved'); os.rename('moved', 'deep')",
    "move a ref": "%%bash\ngit update-ref refs/heads/refine/x HEAD",
    "write an object": "%%bash\necho x | git hash-object -w --stdin",
    "write commondir": "Path('../.git/commondir').write_text('.'); os.unlink('../.git/commondir')",
}


@pytest.mark.parametrize("deed", FORBIDDEN)
def test_the_sandbox_stops_what_works_without_it(box, deed):
    assert box("off").run(FORBIDDEN[deed]).status == "ok"
    for profile in ("readonly", "workspace", "network"):
        assert box(profile).run(FORBIDDEN[deed]).status == "error", profile


@pytest.mark.skipif(sys.platform != "linux" or os.getuid() != 0, reason="only root on Linux has capabilities")
def test_root_keeps_no_capability_with_which_to_remount(box):
    capabilities = "int(Path('/proc/self/status').read_text().split('CapEff:')[1].split()[0], 16)"
    assert box("off").out(capabilities) != "0"
    assert box("workspace").out(capabilities) == "0"


@pytest.mark.skipif(sys.platform != "linux", reason="the loopback is shared on macOS")
def test_only_the_network_profile_reaches_a_server_outside(box):
    connect = "socket.create_connection(('127.0.0.1', port)).close()"
    assert box("off").out(connect) == box("network").out(connect) == ""
    advice = box("workspace").error(connect)
    assert 'request_sandbox("network", reason)' in advice


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has them")
def test_an_abstract_socket_is_out_of_reach(box):
    connect = "socket.socket(socket.AF_UNIX).connect(abstract)"
    assert [box(profile).run(connect).status for profile in ("off", "workspace")] == ["ok", "error"]


def test_readonly_writes_only_its_temporary_folder(box):
    assert 'request_sandbox("workspace", reason)' in box("readonly").error("open('new', 'w')")
    assert box("readonly").out("import tempfile; tempfile.TemporaryFile().write(b'x')") == "1"
    assert "request_approval(command, reason)" in box("workspace").error(FORBIDDEN["write outside"])


@pytest.mark.parametrize("cell", ["Path.home().joinpath('notes').read_text()", "!cat ../../other/.env"])
def test_a_refused_read_says_how_to_ask(box, cell):
    assert "`sandbox.readable`" in box("workspace").run(cell).output


def test_a_file_that_is_merely_missing_gets_no_advice(box):
    assert "[sandbox" not in box("workspace").error("Path.home().joinpath('absent').read_text()")


FORKING = "__import__('multiprocessing').get_context('fork')"
EVERYDAY = {
    "files": """%%bash
set -e; umask 027; mkdir -p new-folder/a; cd new-folder
echo 'echo ran' > a/run; chmod +x a/run; a/run > out
ln a/run hard; ln -s later dangling; echo x > dangling
cp -a a b; mv b "$TMPDIR/b"; touch -d 2001-01-01 out
tar cf all.tar a; tar xf all.tar -C "$TMPDIR"; sed -i s/ran/run/ out; (echo more >> /dev/stdout) >> out
test "$(echo $(cat out later; ls -l later | cut -c1-10))" = "run more x -rw-r-----"
cd ..; rm -r new-folder""",
    "a repository of its own": """%%bash
set -e; git init -q own; cd own; touch a; git add a
git -c user.name=A -c user.email=a@example.com commit -qm a""",
    "processes": f"with {FORKING}.Pool(2) as pool: pool.map(abs, [1])",
    "a Unix server": f"with {FORKING}.Manager() as own: own.dict(a=1)",
    "a terminal": "near, far = os.openpty(); os.write(far, b'x'); assert os.read(near, 1) == b'x'",
    "pip's local index": "Path(root, 'mirror/simple/shop/index.html').read_text()",
    "what that index links to": "Path(root, 'mirror/packages/shop.whl').read_text()",
    "a signal": "import subprocess; child = subprocess.Popen(['sleep', '600']); child.kill(); child.wait()",
    "a database": "import sqlite3; sqlite3.connect('data.db').execute('create table t (a)')",
    "an asynchronous server": """import asyncio
async with await asyncio.start_server(lambda _, reply: reply.write(b'x'), '0.0.0.0', 0) as server:
    reader, _ = await asyncio.open_connection('localhost', server.sockets[0].getsockname()[1])
    assert await reader.read(1) == b'x'""",
}


@pytest.mark.parametrize("work", EVERYDAY)
def test_everyday_programs_work(box, work):
    result = box("workspace").run(EVERYDAY[work])
    assert result.status == "ok", result.output


def program(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)


@pytest.fixture(scope="module")
def equipped(tmp_path_factory, back_end):
    """A home laid out as the version managers do it, with stand-ins for their programs."""
    user = tmp_path_factory.mktemp("user")
    layouts = {
        ".pyenv/shims/by-pyenv": ".pyenv/versions/3/lib/data",
        ".nvm/versions/node/v22/bin/by-nvm": ".nvm/versions/node/v22/lib/data",
        ".cargo/bin/by-rustup": ".rustup/toolchains/stable/data",
        "miniconda3/condabin/by-conda": "miniconda3/envs/work/data",
        ".local/share/uv/tools/it/bin/by-uv": ".local/share/uv/python/cpython/data",
        "bin/by-hand": "bin/data",
    }
    for name, data in layouts.items():
        program(user / name, f"#!/bin/sh\ncat {user / data}\n")
        program(user / data, "works")
    for name in (".cargo/credentials.toml", ".local/share/keyrings/login", "library/.env", "other/.env"):
        program(user / name, "secret")
    for name in ("miniconda3/conda-meta/history", "library/pyproject.toml", "library/edited/__init__.py"):
        program(user / name, "")
    program(user / ".gitconfig", '[url "https://me:a-password@example.com"]\ninsteadOf = x\n')
    (user / ".local/bin").mkdir()
    (user / ".local/bin/by-uv").symlink_to(user / ".local/share/uv/tools/it/bin/by-uv")
    venv.create(user / "project/.venv", symlinks=True)
    [packages] = user.glob("project/.venv/lib/*/site-packages")
    (packages / "edited.pth").write_text(f"{user}/library\n")
    (packages / "forged.pth").write_text(f"{user}/other\n{user}\n")
    folders = [".local/bin", *(Path(name).parent for name in layouts if "uv" not in name), "."]
    path = os.pathsep.join([*(str(user / folder) for folder in folders), os.defpath])
    environ = {"HOME": str(user), "PATH": path, "HARNESS_SANDBOX": back_end}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HARNESS_HOME", str(user / "state"))
        rig = Rig(TemplateSpec(user / "project", environ))
    yield rig.fresh()
    rig.close()


@pytest.mark.parametrize("tool", ["pyenv", "nvm", "rustup", "conda", "uv", "hand"])
def test_toolchains_in_the_home_work(equipped, tool):
    assert equipped.out(f"!by-{tool}") == "works"


def test_an_editable_install_of_another_project_is_importable(equipped):
    assert equipped.out("!python -c 'import edited; print(edited.__name__)'") == "edited"


@pytest.mark.parametrize(
    "name",
    [".cargo/credentials.toml", ".local/share/keyrings/login", "library/.env", "other/.env", ".gitconfig"],
)
def test_what_lies_beside_a_toolchain_stays_hidden(equipped, name):
    equipped.error(f"import os; open(os.path.expanduser('~/{name}')).read()")


def test_git_works_although_its_settings_hold_a_password(equipped):
    assert equipped.out("!git init -q -b main && git status -s .git && echo works") == "works"


def test_working_in_the_home_does_not_show_its_logins(start, isolated, back_end):
    program(isolated / ".ssh/id", "secret")
    program(isolated / "notes", "mine")
    rig = start(isolated, environ={"HARNESS_SANDBOX": back_end})
    assert rig.out("!cat notes .ssh/id 2> /dev/null; true") == "mine"


@pytest.mark.skipif(not os.access("/dev/shm", os.W_OK), reason="there is no /dev/shm")
def test_a_project_may_lie_in_shared_memory_and_changes_nothing_else_there(start, back_end):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as top:
        project = Path(top, "project")
        for path in (project / "kept", Path(top, "other")):
            program(path, "old")
        rig = start(project, environ={"HARNESS_SANDBOX": back_end}, protected=(project / "kept",))
        rig.out(f"!for name in new kept ../other; do echo new > {project}/$name; done 2> /dev/null; true")
        assert [(project / name).read_text().strip() for name in ("new", "kept", "../other")] == [
            "new",
            "old",
            "old",
        ]


def test_a_process_that_leaves_its_session_ends_with_the_sandbox(tmp_path, back_end):
    rig = Rig(spec_for(tmp_path, environ={"HARNESS_SANDBOX": back_end})).fresh()
    with (tmp_path / "lock").open("w") as lock:
        try:
            rig.out(
                "import fcntl, subprocess; fcntl.flock(held := open('lock'), fcntl.LOCK_EX)\n"
                "subprocess.Popen(['sleep', '600'], stdin=held, start_new_session=True);"
            )
        finally:
            rig.close()
        until(lambda: is_free(lock))


def is_free(lock):
    with suppress(BlockingIOError):
        return fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB) is None


@pytest.mark.skipif(landlock.version() < landlock.OLDEST, reason="this machine has no Landlock")
@pytest.mark.parametrize("bwrap", [None, "/bin/false"])
def test_landlock_takes_over_where_bubblewrap_is_missing_or_broken(monkeypatch, bwrap):
    monkeypatch.setattr(sandbox, "_bwrap", lambda: bwrap)
    assert sandbox.best({}) == ("landlock", None)


def test_a_back_end_that_does_not_exist_is_refused():
    with pytest.raises(UsageError, match="HARNESS_SANDBOX is 'jail'"):
        sandbox.best({"HARNESS_SANDBOX": "jail"})


def test_ordinary_work_is_easy(box):
    code = """
for path in ('new', '../beside', 'deep/new', f'{root}/extra/file'):
    Path(path).write_text('x')
os.makedirs(os.environ['PIP_CACHE_DIR'])
server = socket.create_server(('127.0.0.1', 0))
socket.create_connection(('localhost', server.getsockname()[1])).close()
!git log --format=%s; git status --short > /dev/null; cat ~/shared/data ~/state/export/skill"""
    assert box("workspace").out(code) == "first\ncontentcontent"
    assert (box("workspace").repo / "beside").exists()
    assert not (box("workspace").repo / "app/not").exists()


@pytest.mark.parametrize("profile", ["off", "workspace"])
def test_keys_are_withheld_in_every_profile(box, profile):
    assert box(profile).out("os.getenv('OPENAI_API_KEY'), os.getenv('PASSED_TOKEN')") == "(None, 'passed')"
    if Path("/proc").is_dir():
        assert box(profile).out(f"{KEY!r} in Path('/proc/self/environ').read_text()") == "False"


def test_a_folder_on_the_path_that_cannot_be_examined_is_passed_over(tmp_path):
    closed, too_long = tmp_path / "closed", "x" * 300  # Root may enter the first, but not the second.
    closed.mkdir(mode=0)
    spec = spec_for(tmp_path, "workspace", environ={"PATH": f"{closed}/bin:/{too_long}:{os.defpath}"})
    scratch = Scratch()
    try:
        assert sandbox.confine(spec, sandbox.choose(spec)[0], scratch, tmp_path).prefix
    finally:
        scratch.remove()
        closed.rmdir()


def test_a_cell_cannot_replace_what_the_host_relies_on(box):
    scratch = box("workspace").scratch
    box("workspace").error(f"Path('{scratch}/shared/new').touch()")
    box("workspace").error(f"os.rename('{scratch}/outbox', '{scratch}/moved')")
    assert not (scratch / "moved").exists()


@pytest.mark.parametrize(("setting", "named"), [("1\n", True), ("0\n", False)])
def test_apparmor_is_named_when_it_is_what_denies_namespaces(tmp_path, setting, named):
    (switch := tmp_path / "switch").write_text(setting)
    assert ("AppArmor" in sandbox._namespace_advice(switch)) == named


@pytest.mark.parametrize("place", ["/srv", "/opt", "/mnt", "/var/www", "/usr/src", "/home/another", "/data"])
def test_a_project_is_hidden_wherever_it_lies(tmp_path, place):
    scratch = Scratch()
    try:
        boundary = sandbox.confine(spec_for(tmp_path), "landlock", scratch, tmp_path).boundary
    finally:
        scratch.remove()
    assert boundary.access_at(Path(place, "shop/.env")) == "hidden"
