"""Each promise is tried twice with one cell: it succeeds under `off`, and fails in the sandbox."""

import os
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import pytest

from harness import home
from harness.kernel import sandbox
from harness.kernel.scratch import Scratch
from tests.kernel.rig import Rig, needs_sandbox, spec_for

pytestmark = needs_sandbox
KEY = "made-up-provider-key-for-a-test"


def listen(stack, family, address):
    server = stack.enter_context(socket.socket(family))
    server.bind(address)
    server.listen(16)
    return server.getsockname()


def build(root, profile, stack):
    user, repo = root / "user", root / "repo"
    files = ["user/.ssh/id", "user/.netrc", "user/notes", "user/state/private", "user/state/export/skill"]
    files += [
        "repo/app/deep/checks/test.py",
        "repo/app/one.cfg",
        "repo/.harness/runs/other/log",
        "extra/file",
    ]
    for name in files:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text("content")
    (user / ".npmrc").write_text("//registry.example/:_authToken=content-of-a-token")
    git = ["git", "-C", repo, "-c", "user.name=Test", "-c", "user.email=test@example.com"]
    subprocess.run([*git, "init", "-q"], check=True)
    subprocess.run([*git, "commit", "-qm", "first", "--allow-empty"], check=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(user))
        patch.setenv("HARNESS_HOME", str(user / "state"))
        in_tmp = stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp"))
        values = {
            "port": listen(stack, socket.AF_INET, ("127.0.0.1", 0))[1],
            "daemon": listen(stack, socket.AF_UNIX, str(home.sockets() / "test.sock")),
            "agent": listen(stack, socket.AF_UNIX, f"{in_tmp}/agent"),
            "root": str(root),
        }
        stack.callback(os.unlink, values["daemon"])
        holder = subprocess.Popen(["cat"], stdin=subprocess.PIPE, env={"KEY": KEY, "PATH": os.defpath})
        values["holder"] = stack.enter_context(holder).pid
        protected = (".git", ".harness", "app/deep/checks", "app/one.cfg", "app/not/yet")
        spec = spec_for(
            repo / "app",
            profile,
            {"OPENAI_API_KEY": KEY, "PASSED_TOKEN": "passed"},
            {"writable": (str(root / "extra"),), "env": ("PASSED_TOKEN",)},
            writable=(repo,),
            protected=tuple(repo / name for name in protected),
            hidden=(repo / ".harness/runs",),
            readable=(user / "state/export",),
        )
        rig = Rig(spec)
    stack.callback(rig.close)
    rig.fresh().out(f"import os, socket; from pathlib import Path; globals().update({values!r})")
    return SimpleNamespace(run=rig.run, out=rig.out, error=rig.error, repo=repo, scratch=rig.template.scratch)


@pytest.fixture(scope="module")
def box(tmp_path_factory):
    built = {}
    with ExitStack() as stack:

        def box(profile):
            if profile not in built:
                built[profile] = build(tmp_path_factory.mktemp(profile), profile, stack)
            return built[profile]

        yield box


FORBIDDEN = {
    "write outside": "Path.home().joinpath('new').write_text('x')",
    "read a credential folder": "Path.home().joinpath('.ssh/id').read_text()",
    "read a credential file": "assert Path.home().joinpath('.netrc').read_text()",
    "read a token in a config": "assert Path.home().joinpath('.npmrc').read_text()",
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
    assert 'request_sandbox("network", reason)' in advice and "`background` job" in advice


def test_readonly_writes_only_its_temporary_folder(box):
    assert 'request_sandbox("workspace", reason)' in box("readonly").error("open('new', 'w')")
    assert box("readonly").out("import tempfile; tempfile.TemporaryFile().write(b'x')") == "1"
    assert "request_approval(command, reason)" in box("workspace").error(FORBIDDEN["write outside"])


def test_ordinary_work_is_easy(box):
    code = """
for path in ('new', '../beside', 'deep/new', f'{root}/extra/file'):
    Path(path).write_text('x')
os.makedirs(os.environ['PIP_CACHE_DIR'])
server = socket.create_server(('127.0.0.1', 0))
socket.create_connection(('localhost', server.getsockname()[1])).close()
!git log --format=%s; git status --short > /dev/null; cat ~/notes ~/state/export/skill"""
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
