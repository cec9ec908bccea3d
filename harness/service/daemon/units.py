"""A service unit, which starts the daemon at login so that runs and schedules survive a reboot."""

import plistlib
import sys

from harness.service.daemon import launch


def unit(platform: str = sys.platform) -> str:
    command = [sys.executable, "-P", "-m", launch.MODULE]
    whole = launch.environment()
    environ = {name: value for name, value in whole.items() if name not in launch.with_passwords(whole)}
    if platform == "darwin":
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
