"""Opening the person's browser."""

import os
import sys
import threading
import webbrowser


def open_browser(url: str) -> None:
    """Without a display, Python would pick a text browser, which takes the terminal and runs no script."""
    if sys.platform == "darwin" or os.environ.keys() & {"DISPLAY", "WAYLAND_DISPLAY", "BROWSER"}:
        threading.Thread(
            target=webbrowser.open, args=(url,), daemon=True
        ).start()  # Some wait for it to close.
