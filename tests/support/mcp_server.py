"""A small MCP server that misbehaves on request. Run it for stdio, or call `serve_http`."""

import base64
import hashlib
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
ADD = {
    "from": {"type": "integer", "description": "Where to start."},
    "by": {"type": "integer", "default": 1},
}
TOOLS = [
    {
        "name": "count-up",
        "description": "Add to a number.",
        "inputSchema": {"type": "object", "properties": ADD, "required": ["from"]},
    },
    *(
        {"name": name, "inputSchema": {"type": "object", "properties": {}}}
        for name in ("inspect", "picture", "fail", "ignore", "hang", "die")
    ),
]


def call(name, arguments, headers):
    match name:
        case "count-up":
            return {"structuredContent": {"result": arguments["from"] + arguments.get("by", 1)}}
        case "inspect":
            return {"structuredContent": {"pid": os.getpid(), "env": dict(os.environ), "headers": headers}}
        case "picture":
            return {"content": [{"type": "image", "mimeType": "image/png", "data": PIXEL}]}
        case "fail":
            return {"isError": True, "content": [{"type": "text", "text": "no such ticket"}]}
        case "hang":
            threading.Event().wait()
        case "die":
            sys.exit(f"out of memory, with the key {os.environ.get('SHOP_KEY')}")


def answer(request, headers=None):
    params, reply = request.get("params", {}), {"jsonrpc": "2.0", "id": request.get("id")}
    match request["method"]:
        case _ if "id" not in request or params.get("name") == "ignore":
            return None
        case "initialize":
            about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "shop", "version": "1"}}
            return reply | {"result": {"protocolVersion": params["protocolVersion"], **about}}
        case "tools/list":
            page = {"tools": TOOLS[2:]} if params.get("cursor") else {"tools": TOOLS[:2], "nextCursor": "2"}
            return reply | {"result": page}
        case "tools/call":
            return reply | {"result": {"content": [], **call(params["name"], params["arguments"], headers)}}
    return reply | {"error": {"code": -32601, "message": "no such method"}}


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        reply = answer(request, {key.lower(): value for key, value in self.headers.items()})
        self.send_response(200 if reply else 202)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode() if reply else b"")


class _Guarded(_Handler):
    """It is its own authorization server, whose user agrees at once. `server.token` is the valid token."""

    def send(self, status, body=None, **headers):
        self.send_response(status)
        for name, value in {"Content-Type": "application/json", **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(json.dumps(body or {}).encode())

    def do_GET(self):
        base, (path, _, query) = f"http://{self.headers['Host']}", self.path.partition("?")
        if path == "/authorize":
            self.server.asked = asked = dict(parse_qsl(query))
            granted = urlencode({"code": "c-1", "state": asked["state"]})
            self.send(302, Location=f"{asked['redirect_uri']}?{granted}")
        elif "oauth-protected-resource" in path:
            self.send(200, {"resource": f"{base}/mcp", "authorization_servers": [base]})
        elif "oauth-authorization-server" in path:
            ends = {"authorization": "authorize", "token": "token", "registration": "register"}
            facts = {"response_types_supported": ["code"], "code_challenge_methods_supported": ["S256"]}
            self.send(
                200, {"issuer": base, **facts, **{f"{k}_endpoint": f"{base}/{v}" for k, v in ends.items()}}
            )
        else:
            self.send(405)

    def do_POST(self):
        server = self.server
        if self.path == "/mcp" and self.headers["Authorization"] == f"Bearer {server.token}":
            return super().do_POST()
        body = self.rfile.read(int(self.headers["Content-Length"])).decode()
        if self.path == "/mcp":
            return self.send(401, **{"WWW-Authenticate": "Bearer"})
        if self.path == "/register":
            return self.send(201, {**json.loads(body), "client_id": "registered"})
        form = dict(parse_qsl(body))
        proof = base64.urlsafe_b64encode(hashlib.sha256(form.get("code_verifier", "").encode()).digest())
        if (
            proof.decode().rstrip("=") != server.asked["code_challenge"]
            and form.get("refresh_token") != "r-1"
        ):
            return self.send(400, {"error": "invalid_grant"})
        server.token = os.urandom(16).hex()
        self.send(200, {"access_token": server.token, "token_type": "Bearer", "refresh_token": "r-1"})


def serve_http(oauth=False):
    server = ThreadingHTTPServer(("127.0.0.1", 0), _Guarded if oauth else _Handler)
    server.token = "none yet"
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    return server


if __name__ == "__main__":
    helper = subprocess.Popen(["sleep", "600"], stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
    with open(sys.argv[1], "a") as started:  # noqa: PTH123
        print(os.getpid(), helper.pid, file=started)
    if "--mute" in sys.argv:
        threading.Event().wait()
    for line in sys.stdin:
        if reply := answer(json.loads(line)):
            print(json.dumps(reply), flush=True)
