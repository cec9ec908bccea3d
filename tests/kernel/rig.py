"""A real template and kernel that a test drives without being a coroutine itself."""

import asyncio
import os
import time
import zipfile

import pytest

from harness.base.settings import SandboxSettings
from harness.kernel.interface import KernelSetup, Refusal, TemplateSpec
from harness.kernel.sandbox import availability
from harness.kernel.template import start_template

needs_sandbox = pytest.mark.skipif(availability() is not None, reason=f"no sandbox: {availability()}")
CHANNEL = "from _harness_kernel.channel import call, call_sync\nimport asyncio\n"


def spec_for(workspace, profile="workspace", environ=None, sandbox=None, **more):
    settings = SandboxSettings(profile=profile, **(sandbox or {}))
    return TemplateSpec(workspace, {**os.environ, **(environ or {})}, settings, **more)


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)


def wheel(folder, name, source):
    path = folder / f"{name}-1.0-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(f"{name}.py", source)
        info = f"{name}-1.0.dist-info"
        archive.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        archive.writestr(f"{info}/RECORD", "")
    return path


class Rig:
    def __init__(self, spec):
        self.loop = asyncio.new_event_loop()
        self.folder = spec.workspace
        self.calls = []
        self.waiting, self.cancelled = asyncio.Event(), asyncio.Event()
        self.kernel = None
        try:
            self.template = self.wait(start_template(spec))
        except BaseException:
            self.loop.close()
            raise

    def wait(self, work):
        return self.loop.run_until_complete(work)

    async def host(self, name, args):
        self.calls.append((name, args))
        if name == "refuse":
            raise Refusal("no", args["kind"])
        if name == "wait":
            self.waiting.set()
            try:
                await asyncio.Event().wait()
            finally:
                self.cancelled.set()
        return args

    def fresh(self, seed=1, **setup):
        if self.kernel:
            self.wait(self.kernel.close())
        self.calls.clear()
        self.waiting.clear()
        self.cancelled.clear()
        self.kernel = self.wait(self.template.kernel(KernelSetup(self.folder, seed, **setup), self.host))
        return self

    def run(self, code, seconds=120):
        return self.wait(self.kernel.execute(code, seconds))

    def out(self, code):
        result = self.run(code)
        assert result.status == "ok", result.output
        return result.output.strip()

    def error(self, code):
        result = self.run(code)
        assert result.status == "error", result.output
        return result.output.strip()

    def close(self):
        self.wait(self.template.close())
        self.loop.close()
