"""The review page in real Chromium, over real Git and kernels, with a scripted model."""

import contextlib
import shutil

import httpx
import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support import forking
from tests.support.shell import HARNESS, wait_for

MARKUP = "</script><img src=x onerror=\"document.title='ran'\"><b>bold</b>"
expect.set_options(timeout=45_000)


@pytest.fixture(scope="package")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("there is no `chromium` on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-quic"])


@pytest.fixture(scope="package")
def profile(browser):
    """Each server has a port of its own and each tab its own storage, so tests can share this."""
    context = browser.new_context(reduced_motion="reduce")
    context.set_default_timeout(45_000)
    return context


@pytest.fixture
def page(profile):
    """No script may fail, and the page may do nothing that its own policy forbids.

    `posts` has the last word of each action that it has sent.
    """
    page, faults = profile.new_page(), []
    page.posts = []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda said: "Content Security Policy" in said.text and faults.append(said.text))
    page.on("request", lambda sent: sent.method == "POST" and page.posts.append(sent.url.rpartition("/")[2]))
    yield page
    page.close()
    assert not faults


@pytest.fixture
def serve():
    """From the flags of `harness serve` to the link of its page."""

    def start(*flags):
        command = [HARNESS, "serve", "--no-open", "--trust", *map(str, flags)]
        return servers.enter_context(forking.started(command)).readline().strip()

    with contextlib.ExitStack() as servers:
        yield start


@pytest.fixture
def url(bench, serve):
    return serve(*bench.place)


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def asked(url, route, body=None):
    """The answer of the page's server, with no browser."""
    root, token = url.split("/?token=")
    sent = {"json": body, "headers": {"Authorization": f"Bearer {token}"}, "trust_env": False}
    return httpx.request("POST" if body else "GET", f"{root}/api/{route}", **sent)


def until(page, condition):
    """The browser's events are delivered only while it is being asked something."""
    return wait_for(lambda: page.wait_for_timeout(20) or condition())


class Delay:
    """The requests that fit `pattern` do not reach the server until `release`."""

    def __init__(self, page, pattern):
        self._page, self._held, self._open = page, [], False
        page.route(pattern, lambda route: route.continue_() if self._open else self._held.append(route))

    def wait(self):
        until(self._page, lambda: self._held)

    def release(self):
        self._open = True
        for route in self._held:
            route.continue_()


@contextlib.contextmanager
def no_time_passing(page):
    """For what must not happen at once, however slow the machine is."""
    page.evaluate("() => { const now = performance.now(); performance.now = () => now; }")
    yield
    page.evaluate("() => { delete performance.now; }")
