"""Installing from an index that the test serves on loopback."""

import ensurepip
import functools
import io
import json
import os
import shutil
import sys
import tarfile
import threading
import zipfile
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from tests.security.cells import answer, needs_sandbox, play
from tests.support.scripted import code
from tests.support.shell import commit, git, write

pytestmark = needs_sandbox


def wheel(name):
    data, info = io.BytesIO(), f"{name}-1.0.dist-info"
    with zipfile.ZipFile(data, "w") as archive:
        archive.writestr(f"{name}.py", "VALUE = 21\n")
        archive.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        archive.writestr(f"{info}/RECORD", "")
    return {f"simple/{name}/{name}-1.0-py3-none-any.whl": data.getvalue()}


def node_package(name, url):
    data, about = io.BytesIO(), {"name": name, "version": "1.0.0"}
    with tarfile.open(fileobj=data, mode="w:gz") as archive:
        for path, text in {"package.json": json.dumps(about), "index.js": "module.exports = 21"}.items():
            member = tarfile.TarInfo(f"package/{path}")
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    versions = {"1.0.0": {**about, "dist": {"tarball": f"{url}/{name}.tgz"}}}
    listing = {"name": name, "dist-tags": {"latest": "1.0.0"}, "versions": versions}
    return {name: json.dumps(listing), f"{name}.tgz": data.getvalue()}


class Quiet(SimpleHTTPRequestHandler):
    def log_message(self, *args):
        pass


@pytest.fixture
def index(tmp_path, monkeypatch):
    folder = tmp_path / "index"
    with ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Quiet, directory=folder)) as server:
        url = f"http://127.0.0.1:{server.server_port}"
        write(folder, {**wheel("halfway"), **wheel("extra"), **node_package("halfway", url)})
        for name in list(os.environ):
            if name.upper().startswith(("PIP_", "UV_", "NPM_")) or name.upper().endswith("_PROXY"):
                monkeypatch.delenv(name)
        settings = {
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_INDEX_URL": f"{url}/simple",
            "npm_config_registry": url,
        }
        settings |= {f"npm_config_{name}": "false" for name in ("audit", "fund", "update_notifier")}
        for name, value in settings.items():
            monkeypatch.setenv(name, value)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


def test_requirements_and_pip_installs_are_kept_for_the_harness(bench, index):
    bench.configure("requirements: [halfway]")
    (installed,) = play(bench, "%pip install extra", sandbox="network")
    assert installed.status == "ok", installed.output
    shutil.rmtree(bench.workspace.parent / "index")
    assert play(bench, "import halfway, extra; halfway.VALUE + extra.VALUE")[0].output.strip() == "42"
    assert git(bench.workspace, "status", "--short") == ""


@pytest.mark.skipif(not shutil.which("npm") or sys.platform != "linux", reason="needs npm, on Linux")
def test_an_agent_in_a_monorepo_installs_tests_and_commits_after_one_grant(bench, model, index):
    package = {"name": "web", "scripts": {"test": "node test.js"}, "dependencies": {"halfway": "1.0.0"}}
    files = {
        ".gitignore": "node_modules\n.venv\n__pycache__\n",
        "web/package.json": json.dumps(package),
        "web/test.js": "require('assert').equal(require('./app'), 42); console.log('web passed')",
        "api/test_app.py": "import app\nassert app.ANSWER == 42\nprint('api passed')\n",
    }
    commit(bench.workspace, files)
    pip = next(Path(ensurepip.__file__).parent.glob("_bundled/pip-*.whl"), None)  # quicker than installing it
    install = f"{sys.executable} -m venv {'--without-pip' if pip else ''} ../.venv"
    install += f" && python {pip / 'pip' if pip else '-m pip'} install --disable-pip-version-check halfway"
    model.script(
        code("!npm install"),
        lambda asked: (
            code("await request_sandbox('network', 'To install.')")
            if "request_sandbox" in asked.last
            else 400
        ),
        code(
            f"!npm install && {install}",
            "open('app.js', 'w').write(\"module.exports = 2 * require('halfway')\")",
            "open('../api/app.py', 'w').write('import halfway\\nANSWER = 2 * halfway.VALUE\\n')",
            "!npm test && cd ../api && python test_app.py",
            "await commit('Double it', ['.', '../api'])",
        ),
        "Done.",
    )
    run = bench.start(workspace=str(bench.workspace / "web"), approvals="wait")
    answer(bench)
    assert bench.wait(run).status == "done"
    assert len(bench.events(run, "approval_asked")) == 1
    assert "web passed\napi passed" in bench.outputs(run)[-2], bench.outputs(run)
    changed = git(bench.workspace, "show", "--format=%s", "--name-only").split()
    assert changed == ["Double", "it", "api/app.py", "web/app.js", "web/package-lock.json"]
    assert git(bench.workspace, "status", "--short") == ""


def test_what_one_attempt_installs_is_not_there_for_the_next(bench, index):
    attempt = {"purpose": "eval", "hide": (str(bench.folder),)}
    assert play(bench, "%pip install extra", "import extra", sandbox="network", **attempt)[1].status == "ok"
    assert "ModuleNotFoundError" in play(bench, "import extra", **attempt)[0].output
