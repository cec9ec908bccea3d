import os
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from harness import HarnessError
from harness.base import home
from harness.kernel import scratch
from harness.kernel.environment import cell_environment
from tests.kernel.rig import Rig, needs_sandbox, spec_for, until, wheel
from tests.kernel.test_cells import HOLD_LOCK, unlocked


def test_a_workspaces_modules_and_a_long_home_break_nothing(start, tmp_path, monkeypatch):
    monkeypatch.setenv("HARNESS_HOME", str(home.home() / ("long" * 50)))
    for name in ("json", "dill", "zmq", "difflib", "sitecustomize"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('the workspace was imported')")
    (tmp_path / "harness").mkdir()
    (tmp_path / "harness/__init__.py").write_text("OWNER = 'project'")
    rig = start(tmp_path, environ={"PYTHONPATH": str(tmp_path)}, hash_seed=7)
    assert rig.run("import harness as theirs; finish(theirs.OWNER)").answer == "project"
    assert rig.wait(rig.kernel.snapshot(tmp_path / "snapshot")).names == ("theirs",)
    elsewhere = subprocess.check_output(
        [sys.executable, "-c", "print(hash('a'))"], env={"PYTHONHASHSEED": "7"}
    )
    assert rig.out("hash('a')") == elsewhere.decode().strip()
    rig.wait(rig.template.close())
    assert not rig.template.scratch.exists()
    assert not rig.template.alive
    assert not rig.kernel.alive


def test_a_template_for_commands_alone_gives_them_the_same_variables(tmp_path):
    def printed(kernels, command):
        rig = Rig(spec_for(tmp_path, environ={"PYTHONPATH": "src"}, kernels=kernels))
        try:
            return rig.wait(rig.template.command(command, tmp_path, 60)).output
        finally:
            rig.close()

    names = "env | cut -d= -f1 | sort; echo $PYTHONPATH"
    assert printed(False, names) == printed(True, names)
    assert printed(False, "echo $PYTHONPATH").strip() == "src"


def test_the_persons_pager_never_holds_up_a_command(start, tmp_path):
    rig = start(tmp_path, environ=dict.fromkeys(("PAGER", "GIT_PAGER", "MANPAGER"), "sleep 600"))
    assert rig.out("%%bash\necho a | $PAGER | $MANPAGER | $(git var GIT_PAGER)") == "a"


def test_without_a_sandbox_no_template_starts_unless_the_person_allows_it(start, tmp_path):
    with pytest.raises(HarnessError, match="--sandbox off"):
        start(tmp_path, environ={"HARNESS_SANDBOX": "none"})
    assert start(tmp_path, environ={"HARNESS_SANDBOX": "off"}).template.isolation == "none"
    with pytest.raises(HarnessError, match=r"sandbox\.required"):
        start(tmp_path, environ={"HARNESS_SANDBOX": "off"}, sandbox={"required": True})


def test_a_wrapper_runs_the_template(start, tmp_path):
    rig = start(tmp_path, sandbox={"wrapper": ("env", "WRAPPED={workspace}")})
    assert rig.template.isolation == "wrapper"
    assert rig.out("!echo $WRAPPED") == str(tmp_path)
    with pytest.raises(HarnessError, match=r"sandbox\.wrapper.*no image"):
        start(tmp_path, sandbox={"wrapper": ("sh", "-c", "echo no image >&2")})


def test_the_projects_python_serves_shells_and_can_be_the_kernels(start, tmp_path):
    venv.create(tmp_path / ".venv", symlinks=True)
    (tmp_path / ".git").mkdir()
    (tmp_path / "app").mkdir()
    rig = start(tmp_path / "app", writable=(tmp_path,), python="../.venv/bin/python")
    assert rig.out("!python -c 'import sys; print(sys.prefix)'").endswith("/.venv")
    assert Path(rig.run("import sys; finish(sys.prefix)").answer).resolve() == tmp_path / ".venv"
    assert "ModuleNotFoundError" in rig.error("import msgspec")
    with pytest.raises(HarnessError, match=r"kernel\.python is absent/python"):
        start(tmp_path, python="absent/python")


@pytest.mark.skipif(sys.prefix == sys.base_prefix, reason="the runner has no environment of its own")
def test_the_runners_environment_is_on_the_path_only_as_a_last_resort(tmp_path):
    ours = str(Path(sys.executable).parent)

    def path(*entries):
        spec = spec_for(tmp_path, environ={"PATH": os.pathsep.join(entries)})
        return cell_environment(spec, tmp_path / "shims")["PATH"].split(os.pathsep)

    (tmp_path / "python3").touch(mode=0o755)
    assert ours not in path(ours, str(tmp_path))
    assert (tmp_path / "shims/python").resolve() == tmp_path / "python3"
    assert path(ours)[-1] == ours


def test_secret_looking_variables_are_dropped_and_toolchains_kept(tmp_path):
    names = ["ANTHROPIC_API_KEY", "GH_TOKEN", "AWS_SECRET_ACCESS_KEY", "PGPASSWORD", "SSH_AUTH_SOCK", "NAMED"]
    dropped = dict.fromkeys(names, "a-made-up-value-to-withhold") | {
        "COPY": "x a-made-up-value-to-withhold",
        "DATABASE_URL": "postgres://user:word@db.example/x",
        "ODD": "sk-" + "a" * 30,
        "DB_PW": "made-up-1",
        "SMTPPASS": "made-up-2",
        "BILLING": "sk_live_" + "a1" * 12,
        "GIT_DIR": "elsewhere",
    }
    kept = dict.fromkeys(["JAVA_HOME", "LANG", "GOPATH", "TOKENIZERS_PARALLELISM", "GIT_AUTHOR_NAME"], "v")
    spec = spec_for(tmp_path, environ=dropped | kept, secrets=frozenset(["NAMED"]))
    environ = cell_environment(spec, tmp_path / "shims")
    assert not dropped.keys() & environ.keys()
    assert kept.items() <= environ.items()


@needs_sandbox
def test_packages_land_in_the_harnesss_folder_and_stay_in_the_sandbox(start, tmp_path):
    required, added = wheel(tmp_path, "needed", "N = 1"), wheel(tmp_path, "added", "N = 2")
    settings = {"packages": home.folder("packages"), "environ": {"PIP_NO_INDEX": "1"}}
    rig = start(tmp_path, requirements=(str(required),), **settings)
    assert rig.out(f"%pip install {added}\nimport needed, added\nneeded.N, added.N").endswith("(1, 2)")
    assert "Read-only" in rig.error("open(needed.__file__, 'w')")
    assert list(home.folder("packages").rglob("added.py"))
    required.unlink()  # So only the cache can supply it.
    assert start(tmp_path, requirements=(str(required),), **settings).out("import needed, added") == ""
    assert "ModuleNotFoundError" in start(tmp_path, "off", **settings).error("import added")


HOST = """
import sys
from pathlib import Path
from tests.kernel.rig import Rig, spec_for
rig = Rig(spec_for(Path(sys.argv[1]), sys.argv[2])).fresh()
rig.out(sys.argv[3])
print(rig.template.scratch, flush=True)
rig.run('while True: pass')
"""


@pytest.mark.parametrize("profile", ["workspace", "off"])
def test_a_killed_host_ends_all_and_its_folder_is_swept(tmp_path, profile):
    command = [sys.executable, "-c", HOST, tmp_path, profile, HOLD_LOCK]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=Path(__file__).parents[2]) as host:
        try:
            folder = Path(host.stdout.readline().strip())
            assert not unlocked(tmp_path / "lock")
            os.utime(folder, (0, 0))
            scratch.sweep(home.sockets())
            assert folder.exists()
        finally:
            host.kill()
    until(lambda: unlocked(tmp_path / "lock"))
    scratch.sweep(home.sockets())
    assert not folder.exists()
