import asyncio

import pytest

from harness.base.conversation import Said
from harness.base.run_settings import ModelSettings
from harness.models import served
from harness.models.catalog import Models
from harness.models.interface import ModelChoice, Request


class Host:
    """`Models` on a loop of its own, so that a test reads from top to bottom."""

    def __init__(self, run):
        self.run, self.notices = run, []
        self.models = Models(self.notices.append)

    def choose(self, name=None, environ=None, **more):
        return self.run(
            self.models.open(ModelChoice(name, {"HARNESS_LOCAL_SERVERS": "", **(environ or {})}, **more))
        )

    def open(self, name, environ=None, **settings):
        return self.choose("it", environ, known={"it": ModelSettings(name, **settings)})

    def ask(self, model, *turns, system=("Be brief.",), **more):
        request = Request(system, turns or [Said("Go.")], on_notice=self.notices.append, **more)
        return self.run(model.complete(request))


@pytest.fixture(scope="package")
def loop():
    """One for all the tests, as in a host: litellm keeps clients that belong to a loop."""
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        yield runner


@pytest.fixture
def host(loop, monkeypatch):
    monkeypatch.setattr(served, "FIRST_WAIT", 0.001)
    made = Host(loop.run)
    yield made
    loop.run(made.models.close())


@pytest.fixture
def serve():
    servers = []

    def start(kind):
        servers.append(kind())
        return servers[-1]

    yield start
    for server in servers:
        server.close()
