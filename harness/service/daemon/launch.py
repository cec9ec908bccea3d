"""Starting the daemon. One lock, which the system frees on any exit, says whether there is one."""

import fcntl
import json
import os
import sys
from collections.abc import Mapping
from pathlib import Path

from harness.base import home
from harness.base.errors import UsageError

MODULE = "harness.service.daemon.supervisor"
_IDLE_SECONDS = 60.0
_PROXIES = ("HTTP_PROXY", "HTTPS_PROXY")
# What Git, TLS and litellm read from the process itself, and so cannot be given to each run.
_INHERITED = (
    *("HOME", "USER", "LOGNAME", "LANG", "LC_ALL", "LC_CTYPE", "TZ", "XDG_CONFIG_HOME", "HARNESS_HOME"),
    *("PYTHONPATH", "PYTHONHOME", "PYTHONUSERBASE", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH"),
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", *_PROXIES, "NO_PROXY"),
    *("GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL", "GIT_EXEC_PATH"),
    *("GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM"),
)
_GIT_SETTINGS = ("GIT_CONFIG_COUNT", "GIT_CONFIG_KEY_", "GIT_CONFIG_VALUE_")


def address() -> Path:
    return home.sockets() / "daemon.sock"


def log_path() -> Path:
    return home.folder("daemon") / "log"


def lock_path() -> Path:
    return home.home() / "daemon" / "lock"


def wanted() -> bool:
    return os.environ.get("HARNESS_NO_DAEMON", "").strip().lower() in ("", "0", "false", "no")


def idle_seconds() -> float:
    text = os.environ.get("HARNESS_DAEMON_IDLE", "").strip()
    if text and not (text.isascii() and text.replace(".", "", 1).isdecimal()):
        raise UsageError(f"HARNESS_DAEMON_IDLE is {text!r}. Give a number of seconds.")
    return float(text or _IDLE_SECONDS)


def take_lock() -> int | None:
    """A descriptor that holds the lock, or None if a daemon has it."""
    home.folder("daemon")
    lock = os.open(lock_path(), os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(lock)
        return None
    return lock


def alive() -> bool:
    if not lock_path().exists():
        return False
    if (lock := take_lock()) is not None:
        os.close(lock)
    return lock is None


def settings(environ: Mapping[str, str]) -> dict[str, str]:
    """The part of a command's environment that a daemon started by it would have."""
    kept = {name: value for name, value in environ.items() if name.upper() in _INHERITED}
    git = {name: value for name, value in environ.items() if name.startswith(_GIT_SETTINGS)}
    may_hold_tokens = any(value.lower().startswith(("http.", "url.", "credential")) for value in git.values())
    return kept | ({} if may_hold_tokens else git) | {"HARNESS_HOME": str(home.home())}


def environment() -> dict[str, str]:
    import shutil

    tools = [str(Path(found).parent) for name in ("git", "git-lfs", "bwrap") if (found := shutil.which(name))]
    folders = [*filter(os.path.isabs, tools), "/usr/local/bin", *os.defpath.split(os.pathsep)]
    path = os.pathsep.join(dict.fromkeys(folders))
    return settings(os.environ) | {"PATH": path, "HARNESS_DAEMON_IDLE": f"{idle_seconds():f}"}


def with_passwords(environ: Mapping[str, str]) -> dict[str, str]:
    """The proxies whose address holds one. The daemon has them in memory only."""
    return {name: value for name, value in environ.items() if name.upper() in _PROXIES and "@" in value}


def start() -> bool:
    """False if there is one already. It is not yet listening when this returns."""
    import subprocess

    environ = environment()
    private = with_passwords(environ)  # `ps e` shows the variables that a process was started with.
    if (lock := take_lock()) is None:
        return False
    try:
        with os.fdopen(os.open(log_path(), os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600), "ab") as log:
            subprocess.run(
                [sys.executable, "-P", "-m", MODULE, str(lock)],
                input=json.dumps(private).encode(),
                stdout=log,
                stderr=log,
                cwd="/",
                env={name: value for name, value in environ.items() if name not in private},
                pass_fds=(lock,),
                start_new_session=True,
                check=False,
            )
    finally:
        os.close(lock)
    return True


def unit(platform: str = sys.platform) -> str:
    command = [sys.executable, "-P", "-m", MODULE]
    whole = environment()
    environ = {name: value for name, value in whole.items() if name not in with_passwords(whole)}
    if platform == "darwin":
        import plistlib

        agent = {"Label": "git-harness", "ProgramArguments": command, "EnvironmentVariables": environ}
        kept = {"RunAtLoad": True, "KeepAlive": {"SuccessfulExit": False}, "AbandonProcessGroup": True}
        return plistlib.dumps(agent | kept).decode()
    lines = [
        "# Save as ~/.config/systemd/user/git-harness.service, then:",
        "#   systemctl --user enable --now git-harness",
        "[Unit]\nDescription=Git Harness daemon\n\n[Service]",
        f"ExecStart={' '.join(_quoted(word).replace('$', '$$') for word in command)}",
        *(f"Environment={_quoted(f'{name}={value}')}" for name, value in sorted(environ.items())),
        "Restart=on-failure\nKillMode=process\n\n[Install]\nWantedBy=default.target",
    ]
    return "\n".join(lines)


def _quoted(word: str) -> str:
    escaped = word.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n").replace("%", "%%")
    return f'"{escaped}"'
