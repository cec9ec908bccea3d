"""A kernel's shell channel: Jupyter's messages over IPC. This is the module that is slow to import."""

from pathlib import Path

import zmq
import zmq.asyncio
from jupyter_client.session import Session

from harness.conversation import Json

FRAME_LIMIT = 64 * 2**20

_context = zmq.asyncio.Context()
_context.set(zmq.MAX_SOCKETS, min(_context.get(zmq.SOCKET_LIMIT), 16_384))
_session = Session(key=b"")  # Unsigned: only the owner can reach the socket, and replies are not trusted.


class Wire:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._socket = _context.socket(zmq.DEALER)
        self._socket.linger = 0
        self._socket.maxmsgsize = FRAME_LIMIT
        self._socket.rcvhwm = 2
        self._socket.bind(f"ipc://{path}")

    async def ask(self, kind: str, content: dict[str, Json]) -> bytes:
        """Send a request, and return its reply's content as JSON, unread."""
        request = _session.msg(kind, content)
        await self._socket.send_multipart(_session.serialize(request))
        while True:
            frames = await self._socket.recv_multipart()
            # The delimiter, signature, header, parent's header, metadata and content.
            if len(frames) == 6 and request["msg_id"].encode() in frames[3]:
                self._path.unlink(missing_ok=True)  # The kernel is connected, and nobody else should be.
                return frames[5]

    def close(self) -> None:
        self._socket.close()
        self._path.unlink(missing_ok=True)
