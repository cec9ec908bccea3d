"""Slack's events and buttons, in Socket Mode, and who may use them."""

import contextlib
import logging
import re
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

from slack_bolt import Ack, App
from slack_bolt.adapter.socket_mode import SocketModeHandler
from slack_bolt.error import BoltError
from slack_sdk import WebClient
from slack_sdk.errors import SlackApiError, SlackClientError
from slack_sdk.http_retry.builtin_handlers import RateLimitErrorRetryHandler

from harness.base.conversation import Json
from harness.base.errors import HarnessError, UsageError
from harness.base.text import one_line
from harness.edits.adoption import when_accepted
from harness.edits.decisions import reject
from harness.edits.states import locate_edit
from harness.entries import layers
from harness.entries.repository import CONFIG, Repository
from harness.runtime.request import RunRequest
from harness.runtime.secrets import Secrets
from harness.service.client import Client
from harness.service.slack import messages
from harness.service.slack.threads import NAMED, Thread
from harness.trajectory.store import Store

_POLL, _AFTER_A_FAILURE = 0.2, 30.0  # seconds
_FOLLOWED = (
    7 * 86_400
)  # seconds. After a restart, an older thread is followed again once someone writes in it.
_FAULTS = (HarnessError, SlackClientError, OSError)
_NOT_LISTED = f"Only the people in `slack.people` of {CONFIG} can do that. Your id is {{}}."


class Bot:
    def __init__(
        self, repository: Repository, host: Client, base: RunRequest, notice: Callable[[str], None]
    ) -> None:
        """`base` is what every thread's run is asked with. Its variables hold the tokens."""
        self._repository, self._host, self._base, self._notice = repository, host, base, notice
        self._threads: dict[tuple[str, str], Thread] = {}
        address = base.environ.get("SLACK_API_URL") or WebClient.BASE_URL
        self._slack = WebClient(base.environ["SLACK_BOT_TOKEN"], address)
        self._slack.retry_handlers.append(RateLimitErrorRetryHandler(max_retry_count=5))
        # The library's own log would print a refused request whole.
        logging.getLogger("slack_sdk").addHandler(logging.NullHandler())

    def serve(self, ended: threading.Event) -> None:
        """Until `ended` is set."""
        store, resting = Store(self._repository.runs), dict[str, float]()
        for start in store.conversations():
            if store.path(start.run).stat().st_mtime < time.time() - _FOLLOWED:
                break
            if found := re.fullmatch(rf"{NAMED}(\w+) ([\d.]+)", start.name or ""):
                self._thread(found[1], found[2])
        with self._connected():
            while not ended.wait(_POLL):
                for thread in list(self._threads.values()):
                    if thread.exists and resting.get(thread.run, 0) < time.monotonic():
                        try:
                            thread.report(lambda message, to=thread: self._post(to, message))  # type: ignore[misc]
                        except _FAULTS as error:
                            self._notice(f"Could not post in {thread.name}: {self._cause(error)}")
                            resting[thread.run] = time.monotonic() + _AFTER_A_FAILURE

    @contextlib.contextmanager
    def _connected(self) -> Iterator[None]:
        """One event at a time, so that a thread's messages keep their order."""
        with ThreadPoolExecutor(1) as worker:
            try:
                self._me = self._slack.auth_test()["user_id"]
                app = App(client=self._slack, listener_executor=worker, logger=logging.getLogger("slack_sdk"))
                app.event("app_mention")(self._on_message)
                app.event("message")(self._on_message)
                app.action(re.compile("allow|deny|accept|reject"))(self._on_button)
                handler = SocketModeHandler(app, self._base.environ["SLACK_APP_TOKEN"], concurrency=1)
                handler.connect()  # type: ignore[no-untyped-call]
            except (BoltError, *_FAULTS) as error:
                advice = "Check SLACK_BOT_TOKEN, SLACK_APP_TOKEN and the network."
                raise HarnessError(f"Could not connect to Slack: {self._cause(error)}. {advice}") from error
            self._notice("Connected to Slack. Ctrl-C ends it.")
            try:
                yield
            finally:
                handler.close()  # type: ignore[no-untyped-call]

    def _on_message(self, event: dict[str, Json]) -> None:
        if event.get("bot_id") or event.get("subtype") not in (None, "thread_broadcast", "file_share"):
            return
        user, channel, ts, raw = event["user"], event["channel"], event["ts"], event.get("text", "")
        called = f"<@{self._me}" in raw or event.get("channel_type") == "im"
        thread = Thread(self._repository, self._host, self._base, channel, event.get("thread_ts") or ts)
        if not (text := messages.heard(raw, self._me)) or not (called or thread.exists):
            return
        with self._reported(thread, user):
            if self._is_listed(user):
                self._thread(channel, thread.ts).hear(ts, text)
            elif thread.exists:
                self._thread(channel, thread.ts).overhear(ts, user, text)
            elif event["type"] == "message":  # A mention comes as both kinds of event.
                raise UsageError(_NOT_LISTED.format(user))

    def _on_button(self, ack: Ack, body: dict[str, Json], action: dict[str, Json]) -> None:
        ack()
        user, shown, choice = body["user"]["id"], body["message"], action["action_id"]
        thread = self._thread(body["channel"]["id"], shown["thread_ts"])
        with self._reported(thread, user):
            if not self._is_listed(user):
                raise UsageError(_NOT_LISTED.format(user))
            who = f"{body['user'].get('username', 'the member')} ({user})"
            if choice in ("allow", "deny"):
                thread.decide(action["value"], choice == "allow", who)
            else:
                self._review(action["value"], choice == "accept", f"{one_line(who)} in Slack")
            done = {"allow": "Allowed", "deny": "Denied", "accept": "Adopted", "reject": "Rejected"}[choice]
            settled = messages.settled(shown, f"{done} by {who}.")
            self._slack.chat_update(channel=thread.channel, ts=shown["ts"], **settled)

    def _review(self, card: str, accepted: bool, who: str) -> None:
        name, seen = card.split()
        repository, edit = locate_edit(self._repository, name)
        if (edit.state, edit.commit) != ("pending", seen):
            raise UsageError(f"{edit.id} was changed or decided after this card was made. See `harness log`.")
        if not accepted:
            reject(repository, edit, f"Rejected by {who}.", by=who)
        elif note := when_accepted(repository, layers.on_disk(repository).config, edit, by=who).note:
            raise UsageError(note)

    def _is_listed(self, user: str) -> bool:
        """Read each time, so that someone who is taken off the list is off at once."""
        return user in layers.on_disk(self._repository).config.slack.people

    def _thread(self, channel: str, ts: str) -> Thread:
        return self._threads.setdefault(
            (channel, ts), Thread(self._repository, self._host, self._base, channel, ts)
        )

    def _post(self, thread: Thread, message: messages.Message) -> None:
        self._slack.chat_postMessage(channel=thread.channel, thread_ts=thread.ts, **message)

    @contextlib.contextmanager
    def _reported(self, thread: Thread, user: str) -> Iterator[None]:
        """A failure is shown only to the one who asked."""
        try:
            yield
        except _FAULTS as error:
            self._notice(f"For {user} in {thread.name}: {self._cause(error)}")
            said, inside = messages.said(self._cause(error)), thread.ts if thread.exists else None
            self._slack.chat_postEphemeral(channel=thread.channel, user=user, thread_ts=inside, **said)

    def _cause(self, error: Exception) -> str:
        secrets = Secrets(layers.on_disk(self._repository).config, self._base.workspace)
        text = error.response.get("error", error) if isinstance(error, SlackApiError) else error
        return secrets.redactor(self._base.environ).text(str(text))
