import compileall
import gc
import json
import os
import shutil
import signal

import pytest
from hypothesis import settings

from harness.kernel.sandbox import availability
from tests.support.scripted import ScriptedModel
from tests.support.shell import write

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=100, database=None)
settings.load_profile("seeded")
# HARNESS_SANDBOX=landlock tests that back end. Where nothing can confine, the tests' own cells run anyway.
if availability():
    os.environ["HARNESS_SANDBOX"] = "off"


def pytest_configure(config):
    # A shell starts a job in the background with Ctrl-C ignored, and every process below would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # A sandbox cannot write bytecode, nor can a process under PYTHONDONTWRITEBYTECODE.
    if not hasattr(config, "workerinput"):
        for package in ("harness", "cli", "tests/support"):
            compileall.compile_dir(config.rootpath / package, quiet=2)


def pytest_collection_finish():
    gc.freeze()  # What has been imported lives for good, so the collector need not search it again.
    gc.set_threshold(20_000)


@pytest.hookimpl(wrapper=True)
def pytest_timeout_set_timer(settings):
    """Repeat the alarm: a test that has timed out may hang again as it unwinds, as `with Popen` does."""
    was_set = yield
    if signal.getitimer(signal.ITIMER_REAL)[0]:
        signal.setitimer(signal.ITIMER_REAL, settings.timeout, min(settings.timeout, 10))
    return was_set


@pytest.fixture(autouse=True)
def isolated(tmp_path_factory, monkeypatch):
    """A home, a Git identity and a current folder of the test's own, and no key to any provider."""
    root = tmp_path_factory.mktemp("user")
    for name in os.environ.keys() - {"HARNESS_SANDBOX"}:
        if name.endswith(("_API_KEY", "_API_BASE", "_BASE_URL", "_AUTH_TOKEN")) or name.startswith(
            ("GIT_", "GH_", "GITHUB_", "GITLAB_", "GITEA_", "HARNESS_", "XDG_")
        ):
            monkeypatch.delenv(name)
    (root / ".gitconfig").write_text(
        "[user]\nname = Test\nemail = test@example.com\n[init]\ndefaultBranch = main\n"
    )
    monkeypatch.setenv("HOME", str(root))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.setenv("HARNESS_HOME", str(root / "state"))
    monkeypatch.setenv("HARNESS_DEBUG", "1")
    monkeypatch.setenv("HARNESS_NO_DAEMON", "1")  # a test that wants one uses the `daemon` fixture
    monkeypatch.setenv("HARNESS_SEMANTIC", "0")  # it would download a model
    monkeypatch.setenv("HARNESS_LOCAL_SERVERS", "")  # never probe a port that the test did not open
    (root / "cwd").mkdir()
    monkeypatch.chdir(root / "cwd")
    return root


@pytest.fixture
def model():
    server = ScriptedModel()
    yield server
    server.close()


@pytest.fixture(scope="session")
def gitea():
    from tests.support.gitea import Gitea

    if not shutil.which("gitea"):
        pytest.skip("gitea is not installed")
    server = Gitea()
    yield server
    server.close()


@pytest.fixture
def daemon(isolated, monkeypatch):
    """Commands and `connect` use a daemon of this test's own, which is ended afterwards."""
    from harness.service import client

    monkeypatch.delenv("HARNESS_NO_DAEMON")
    yield client
    client.shut_down()


@pytest.fixture
def bench(tmp_path, model):
    from tests.support.bench import Bench

    made = Bench(tmp_path, model)
    yield made
    made.client.close()


@pytest.fixture
def checkout(tmp_path):
    from tests.support.checkout import checkout_in

    return checkout_in(tmp_path / "harness")


@pytest.fixture
def installed_from(tmp_path_factory, monkeypatch):
    """Takes the record that an installer leaves of where the package came from."""

    def record(origin):
        folder = tmp_path_factory.mktemp("site")
        write(folder, {"git_harness-0.dist-info/direct_url.json": json.dumps(origin)})
        monkeypatch.syspath_prepend(folder)

    return record
