"""The ways in for a newcomer: the demo, a wheel, a Git URL and `make run`."""

import os
import re
import shutil
import site
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.scripted import code
from tests.support.shell import git

ROOT = Path(__file__).parent.parent


def do(*command, **options):
    done = subprocess.run(
        [*map(str, command)], stdin=subprocess.DEVNULL, capture_output=True, text=True, **options
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done


@pytest.fixture
def clone(tmp_path):
    """The checkout as it is now, as a repository of its own."""
    folder = tmp_path / "clone"
    for name in git(ROOT, "-c", "safe.directory=*", "ls-files", "-co", "--exclude-standard").splitlines():
        if os.path.lexists(ROOT / name):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name, follow_symlinks=False)
    for step in (("init",), ("add", "."), ("commit", "-m", "All")):
        git(folder, *step)
    return folder


def test_the_demo_fails_learns_succeeds_and_reverts(tmp_path):
    shown = do(sys.executable, ROOT / "examples/demo.py", env={**os.environ, "TMPDIR": str(tmp_path)}).stdout
    assert "bundled recording" in shown
    assert "\n4355\n" in shown
    subjects = git(re.search(r"\bcd (/\S+)", shown)[1], "log", "--format=%s").splitlines()
    assert subjects[0] == f'Revert "{subjects[1]}"'
    assert subjects[1].startswith("memory: ")


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_outside_the_checkout_it_runs_a_task(clone, tmp_path, model, source):
    """Dependencies are borrowed from this environment, so that no index is needed."""
    uv, environment = (sys.executable, "-m", "uv"), tmp_path / "environment"
    do(sys.executable, "-m", "venv", "--without-pip", environment)
    (packages,) = environment.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(site.getsitepackages()[0])
    target = f"git+{clone.as_uri()}"
    if source == "wheel":
        do(sys.executable, "-m", "build", "--no-isolation", "-o", tmp_path / "dist", clone)
        (target,) = (tmp_path / "dist").glob("*.whl")
    do(
        *uv,
        "pip",
        "install",
        "--python",
        environment / "bin/python",
        "--no-deps",
        "--no-build-isolation",
        target,
    )
    shutil.rmtree(clone)
    assert {path.name for path in packages.iterdir() if path.is_dir()} - {"__pycache__"} == {
        "harness",
        next(packages.glob("git_harness-*.dist-info")).name,
    }
    data = [p.relative_to(ROOT) for p in (*ROOT.glob("cli/**/*.*"), *ROOT.glob("harness/[!c]*/**/*.*"))]
    wanted = [path.relative_to("harness") if path.parts[0] == "harness" else path for path in data]
    assert [str(p) for p in wanted if p.suffix != ".pyc" and not (packages / "harness" / p).exists()] == []
    model.script(code("finish([6 * 7, len(list(skills)) > 0])"))
    command = (
        environment / "bin/harness",
        "run",
        "Go.",
        "--model",
        "openai/scripted",
        "--base-url",
        model.url,
    )
    assert do(*command).stdout == "[42, true]\n"


@pytest.mark.slow
@pytest.mark.timeout(3600)
def test_make_run_answers_the_sample_with_the_embedded_model(clone):
    assert "Correct" in do("make", "run", cwd=clone, env={**os.environ, "HARNESS_MODEL_IDLE": "5"}).stderr
    assert git(clone, "status", "--porcelain") == ""
