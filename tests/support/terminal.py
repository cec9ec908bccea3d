"""A real terminal: a tmux server of the test's own."""

import os
import shlex
import shutil
import subprocess
import tempfile

import pytest

from tests.support.shell import HARNESS, wait_for

needs_tmux = pytest.mark.skipif(not shutil.which("tmux"), reason="tmux is not installed")


class Terminal:
    def __init__(self, folder, columns=80, rows=24):
        self._sockets = tempfile.mkdtemp(dir="/tmp")  # A socket's path must be short.
        self._tmux(
            *("new-session", "-d", "-x", columns, "-y", rows, "-c", folder, "env PS1='$ ' sh"),
            *(";", "set", "-g", "status", "off", ";", "resize-window", "-x", columns, "-y", rows),
        )

    def start(self, *args, env=""):
        self.enter(f"clear; {env} {shlex.join([HARNESS, *map(str, args)])}; echo exit=$?")

    def type(self, text):
        self._tmux("send-keys", "-l", "--", text)

    def press(self, *keys):
        self._tmux("send-keys", *keys)

    def enter(self, text):
        self.type(text)
        self.press("Enter")

    def paste(self, text):
        self._tmux("set-buffer", text, ";", "paste-buffer", "-p")

    def screen(self, *options):
        return self._tmux("capture-pane", "-p", *options)

    def scrollback(self):
        return self.screen("-S", "-")

    def expect(self, text, gone=False):
        """Wait until the text is on the screen, or is `gone`."""
        try:
            wait_for(lambda: (text in self.screen()) != gone, 40)
        except AssertionError:
            raise AssertionError(f"Waited for {text!r} (gone={gone}) in:\n{self.scrollback()}") from None

    def close(self):
        """As when the window is closed: what runs in it gets SIGHUP."""
        if os.path.exists(self._sockets):  # noqa: PTH110
            self._tmux("kill-server")
            shutil.rmtree(self._sockets)

    def _tmux(self, *args):
        environ = {k: v for k, v in os.environ.items() if k not in ("TMUX", "NO_COLOR")}
        environ |= {"LC_ALL": "C.UTF-8", "SHELL": "/bin/sh"}
        command = ["tmux", "-u", "-f", os.devnull, "-S", f"{self._sockets}/tmux", *map(str, args)]
        return subprocess.run(command, env=environ, capture_output=True, encoding="utf-8", check=True).stdout
