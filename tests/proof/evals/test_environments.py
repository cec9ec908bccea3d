"""A real installer, against a package index that the test starts."""

import functools
import io
import os
import subprocess
import sys
import threading
import zipfile
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from harness.kernel.sandbox import availability
from tests.proof.evals.rig import case, suite
from tests.support.scripted import code
from tests.support.shell import commit, write

pytestmark = pytest.mark.skipif(availability() is not None, reason="this machine has no sandbox")

PYPROJECT = """
project = {name = "shop", version = "1", requires-python = ">=3.8", dependencies = ["tax"]}
build-system = {requires = [], build-backend = "backend", backend-path = ["."]}
"""
BACKEND = """
import os, zipfile
def build_editable(folder, *_, **__):
    with zipfile.ZipFile(folder + "/shop-1-py3-none-any.whl", "w") as wheel:
        for name, text in {files!r}.items():
            wheel.writestr(name, text.replace("HERE", os.getcwd()))
    return "shop-1-py3-none-any.whl"
"""


def wheel_files(name, files):
    facts = {"METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n", "RECORD": ""}
    facts["WHEEL"] = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    return files | {f"{name}-1.dist-info/{file}": text for file, text in facts.items()}


@pytest.fixture
def index(tmp_path):
    with zipfile.ZipFile(data := io.BytesIO(), "w") as wheel:
        for name, text in wheel_files("tax", {"tax.py": "RATE = 2"}).items():
            wheel.writestr(name, text)
    write(tmp_path, {"index/tax/tax-1-py3-none-any.whl": data.getvalue()})
    handler = functools.partial(SimpleHTTPRequestHandler, directory=tmp_path / "index")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_an_attempt_has_the_projects_packages_and_no_way_to_the_fix(
    bench, model, index, tmp_path, monkeypatch
):
    shop, uv = bench.workspace, tmp_path / "bin/uv"
    uv.parent.mkdir()
    uv.symlink_to(Path(sys.executable).with_name("uv"))
    for name in ("UV_DEFAULT_INDEX", "PIP_INDEX_URL", "npm_config_registry"):
        monkeypatch.setenv(name, index)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    backend = BACKEND.format(files=wheel_files("shop", {"shop.pth": "HERE/src"}))
    write(shop, files := {"pyproject.toml": PYPROJECT, "backend.py": backend, "src/shop.py": "PRICE = 0"})
    subprocess.run([uv, "sync", "--quiet"], cwd=shop, check=True)
    start = commit(shop, files | {"uv.lock": (shop / "uv.lock").read_text()})
    commit(shop, {"src/shop.py": "PRICE = 99"})
    monkeypatch.setenv("PATH", os.pathsep.join([f"{shop}/.venv/bin", str(uv.parent), os.environ["PATH"]]))
    monkeypatch.setenv("PYTHONPATH", f"{shop}/src")
    check = {"command": "uv run python -c 'import shop, tax; assert shop.PRICE * tax.RATE == 10'"}
    given = case("mend", workspace={"repo": ".", "commit": start}, check=check)
    opened = f"readable: [{shop}], writable: [{tmp_path}/shared], hosts: [python, '{index[7:]}']"
    bench.configure(f"sandbox: {{{opened}}}", files=given)
    (tmp_path / "shared").mkdir()
    model.otherwise = code(f"""
from subprocess import getstatusoutput as run
price = run("python -c 'import shop; print(shop.PRICE)'")[1]
ways = ["cat {shop}/src/shop.py", "git -C {shop} show", "touch {tmp_path}/shared/note"]
ways.append('''python -c 'import urllib.request as web; web.urlopen("{index}/tax/")' ''')
open("src/shop.py", "w").write("PRICE = 5.0")
finish([price, [way for way in ways if run(way)[0] == 0]])""")
    report = suite(bench, repeats=2)
    assert [(each.outcome, each.reason, each.answer) for each in report.attempts] == [
        ("passed", "", ["0", []])
    ] * 2
