"""A project, a harness and a host in this process, for tests of what a run does."""

import json
import os

from harness.runtime.request import RunRequest
from harness.service import operations as ops
from harness.service.server import InProcess
from harness.trajectory.store import Store
from tests.support.folder import Folder
from tests.support.shell import commit, prebuilt


class Bench(Folder):
    """The harness is a repository of its own, with no entries, whose model is the scripted one."""

    def __init__(self, root, model):
        self.model = model
        self.workspace, self.folder = root / "project", root / "harness"
        prebuilt(self.workspace, {"README.md": "A project.\n"})
        self.configure()
        self.store = Store(self.folder / "runs")
        self.notices = []
        self.client = InProcess(self.notices.append)

    @property
    def place(self):
        return "-H", self.folder, "-C", self.workspace

    def configure(self, extra="", files=None, **model):
        """Commit a harness.yaml with `extra` lines and these settings for the model, and any `files`."""
        settings = {"name": "openai/scripted", "base_url": self.model.url, "retries": 0, **model}
        text = f"format: 1\nmodel: worker\nmodels:\n  worker: {json.dumps(settings)}\n{extra}\n"
        self._configured = getattr(self, "_configured", 0) + 1
        ignored = {"runs/.gitignore": "/r-*/\n"}
        commit(self.folder, {"harness.yaml": f"{text}# {self._configured}\n", **ignored, **(files or {})})

    def request(self, task=None, **fields):
        fields = {"environ": dict(os.environ), "workspace": str(self.workspace), "trust": True, **fields}
        return RunRequest(harness=str(self.folder), task=task, **fields)

    def start(self, task="Do the task.", linger=0.0, **fields):
        return self.client.call(ops.Start(self.request(task, **fields), linger=linger))

    def wait(self, run):
        return self.client.call(ops.Wait(str(self.folder), run))

    def run(self, task="Do the task.", **fields):
        """Run to the end, and free the run, as `harness run` does."""
        return self._freed(self.start(task, **fields))

    def resume(self, run, task=None, **fields):
        self.client.call(ops.Resume(run, self.request(task, **fields)))
        return self._freed(run)

    def events(self, run, kind=None):
        return [event for event in self.store.events(run) if kind in (None, event.type)]

    def outputs(self, run):
        return [event.output for event in self.events(run, "cell_finished")]

    def _freed(self, run):
        result = self.wait(run)
        if live := self.client.host.find(run):
            self.client.run(self.client.host.release(live.family))
        return result
