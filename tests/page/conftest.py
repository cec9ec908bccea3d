"""The review page in real Chromium, over real Git and kernels, with a scripted model."""

import asyncio
import contextlib
import shutil
import threading

import pytest
from playwright.sync_api import expect, sync_playwright

from harness.cli.steering import Steering
from harness.cli.web.server import Access, serving
from tests.support.shell import wait_for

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
    """From a harness and a workspace to the link of their page."""
    loop, stack = asyncio.new_event_loop(), contextlib.AsyncExitStack()
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()

    def start(repository, workspace=None):
        access, steering = Access(), Steering(repository, workspace or repository.top, trust=True)
        stack.callback(steering.close)
        entered = stack.enter_async_context(serving(repository, steering, access, 0))
        port = asyncio.run_coroutine_threadsafe(entered, loop).result()
        return f"http://127.0.0.1:{port}/?token={access.token}"

    yield start
    asyncio.run_coroutine_threadsafe(stack.aclose(), loop).result()
    loop.call_soon_threadsafe(loop.stop)
    thread.join()
    loop.close()


@pytest.fixture
def url(bench, serve):
    return serve(bench.repository, bench.workspace)


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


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
