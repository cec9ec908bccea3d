"""A scripted Slack on loopback: the Web API's methods and the Socket Mode envelopes that Slack documents."""

import asyncio
import itertools
import threading
import time

from aiohttp import web

from tests.support.shell import wait_for

BOT, BOT_TOKEN, APP_TOKEN = "U0BOT", "xoxb-1111-2222-scriptedscripted", "xapp-1-A1-3333-scriptedscripted"


def words(message):
    return "\n".join(block["text"]["text"] for block in message["blocks"] if block["type"] == "section")


def buttons(message):
    return {b["action_id"]: b for block in message["blocks"] for b in block.get("elements", ())}


def _is_valid(message):
    texts = [block["text"]["text"] for block in message["blocks"] if block["type"] == "section"]
    return 0 < len(message["blocks"]) <= 50 and all(0 < len(text) <= 3000 for text in texts)


class Slack:
    def __init__(self):
        self.posts, self.updates, self.whispers, self.acknowledged = [], [], [], set()
        self.limited_for, self.refused_at = 0, []  # seconds for which the next post is told to wait
        self.socket, self._numbers, self._loop = None, itertools.count(1), asyncio.new_event_loop()
        app = web.Application()
        app.add_routes([web.post("/api/{method}", self._method), web.get("/link", self._link)])
        self._runner = web.AppRunner(app, shutdown_timeout=0.1)
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        self._run(self._runner.setup())
        self._run(web.TCPSite(self._runner, "127.0.0.1", 0).start())
        self.address = f"127.0.0.1:{self._runner.addresses[0][1]}"
        self.environ = {"SLACK_BOT_TOKEN": BOT_TOKEN, "SLACK_APP_TOKEN": APP_TOKEN}
        self.environ["SLACK_API_URL"] = f"http://{self.address}/api/"

    def close(self):
        self._run(self._runner.cleanup())
        self._loop.call_soon_threadsafe(self._loop.stop)

    def say(self, user, text, thread=None, channel="C1", ts=None, **more):
        """A mention in a channel arrives as two events. Gives the message's `ts`."""
        event = {"user": user, "text": text, "channel": channel, "ts": ts or self._ts(), **more}
        event |= {"thread_ts": thread} if thread else {}
        direct = channel.startswith("D")
        events = [{"type": "message", "channel_type": "im" if direct else "channel"}]
        events += [{"type": "app_mention"}] if f"<@{BOT}>" in text and not direct else []
        for each in events:
            self._send("events_api", {"type": "event_callback", "team_id": "T1", "event": event | each})
        return event["ts"]

    def press(self, user, message, action):
        who = {"id": user, "username": user.lower(), "team_id": "T1"}
        payload = {"type": "block_actions", "team": {"id": "T1"}, "user": who, "message": message}
        payload |= {"channel": {"id": message["channel"]}, "actions": [buttons(message)[action]]}
        self._send("interactive", payload)

    def post(self, number):
        return wait_for(lambda: self.posts[number:])[0]

    def _send(self, kind, payload):
        envelope = {"envelope_id": f"envelope-{next(self._numbers)}", "type": kind, "payload": payload}
        self._run(wait_for(lambda: self.socket is not None and [self.socket])[0].send_json(envelope))
        wait_for(lambda: envelope["envelope_id"] in self.acknowledged)

    def _ts(self):
        return f"1700000000.{next(self._numbers):06}"

    def _run(self, work):
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def _link(self, request):
        await (socket := web.WebSocketResponse()).prepare(request)
        await socket.send_json({"type": "hello", "num_connections": 1})
        self.socket = socket
        async for message in socket:
            self.acknowledged.add(message.json()["envelope_id"])
        self.socket = None
        return socket

    async def _method(self, request):
        method = request.match_info["method"]
        token = APP_TOKEN if method == "apps.connections.open" else BOT_TOKEN
        if request.headers.get("Authorization") != f"Bearer {token}":
            return web.json_response({"ok": False, "error": "invalid_auth"})
        if not method.startswith("chat."):
            known = {"user_id": BOT, "bot_id": "B0BOT", "team_id": "T1", "url": f"ws://{self.address}/link"}
            return web.json_response({"ok": True, **known})
        if seconds := self.limited_for:
            self.limited_for, self.refused_at = 0, [time.monotonic()]
            refusal = {"ok": False, "error": "ratelimited"}
            return web.json_response(refusal, status=429, headers={"Retry-After": str(seconds)})
        if not _is_valid(message := {"ts": self._ts(), **await request.json(), "at": time.monotonic()}):
            return web.json_response({"ok": False, "error": "invalid_blocks"})
        kept = {"postMessage": self.posts, "update": self.updates, "postEphemeral": self.whispers}
        kept[method.removeprefix("chat.")].append(message)
        return web.json_response({"ok": True, "ts": message["ts"]})
