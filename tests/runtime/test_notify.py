import json
import os
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import jsonschema
import pytest

import harness
from harness.runtime.policies import notify as notices
from harness.service import operations as ops
from tests.support.scripted import code
from tests.support.shell import wait_for

RECORD = "notify: {command: 'cat >> sent.jsonl; printf %s \"$HARNESS_TEXT\" > text'}"


def sent(bench):
    path = bench.folder / "sent.jsonl"
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


@pytest.fixture
def hook():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.bodies.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(500 if "broken" in self.path else 200)
            self.end_headers()

        def log_message(self, *args):
            pass

    server = HTTPServer(("127.0.0.1", 0), Handler)
    server.bodies, server.url = [], f"http://127.0.0.1:{server.server_port}"
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


def test_a_command_hears_of_an_ending_once_and_the_answer_stays_text(bench, model):
    bench.configure(RECORD)
    model.script("$(touch made) `touch made`")
    run = bench.run().run
    bench.resume(run)
    (notice,) = sent(bench)
    assert (notice["event"], notice["run"]) == ("done", run)
    jsonschema.validate(
        notice, json.loads((Path(harness.__file__).parent / "schemas/notice.json").read_text())
    )
    assert "$(touch made)" in (bench.folder / "text").read_text()
    assert not (bench.folder / "made").exists()


def test_slack_gets_escaped_and_redacted_text(bench, model, hook):
    bench.configure("notify: {webhook_env: HOOK, format: slack}")
    model.script("<!channel> & hunter2-hunter2-77")
    bench.run(environ={**os.environ, "HOOK": hook.url, "DB_PASSWORD": "hunter2-hunter2-77"})
    assert hook.bodies[0]["text"].endswith("&lt;!channel&gt; &amp; [redacted DB_PASSWORD]")


def test_a_failure_or_a_hang_is_only_a_warning(bench, model, hook, monkeypatch):
    monkeypatch.setattr(notices, "PATIENCE", 2)
    targets = [{"command": "sleep 600"}, {"command": "exit 4"}, {"webhook": f"{hook.url}/broken"}]
    bench.configure(f"notify: {json.dumps([*targets, {'webhook': 'nonsense'}, {'webhook_env': 'UNSET'}])}")
    model.script("Done.")
    result = bench.run()
    said = "\n".join(remark.text for remark in bench.events(result.run, "remark") if remark.warning)
    assert result.status == "done"
    assert said.count("Notifying") == 5
    assert "broken" not in said
    assert "took over" in said
    assert "code 4" in said
    assert "UNSET is not set" in said


def test_a_childs_wait_for_approval_is_announced_and_its_ending_is_not(bench, model):
    bench.configure(RECORD)
    model.script(
        code("await (await rlm('ask')).result()"), code("await request_sandbox('network', 'To fetch.')")
    )
    model.otherwise = "Done."
    run = bench.start(approvals="wait")
    (asked,) = wait_for(lambda: sent(bench))
    assert asked["event"] == "approval"
    assert "To fetch." in asked["detail"]
    bench.client.call(ops.Decide(asked["run"], asked["approval"], granted=False))
    wait_for(lambda: not bench.client.host.find(run))
    assert [notice["run"] for notice in sent(bench)] == [asked["run"], run]


@pytest.mark.parametrize("purpose", ["eval", "refine", "chat"])
def test_attempts_refiners_and_a_chats_replies_notify_nobody(bench, model, purpose):
    bench.configure(RECORD)
    model.script("Done.")
    assert bench.run(purpose=purpose).status == "done"
    assert not sent(bench)
