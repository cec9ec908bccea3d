"""A real Gitea on loopback, in offline mode. The `gitea` fixture starts one for the session."""

import contextlib
import itertools
import os
import pwd
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import httpx2

from tests.support.shell import wait_for

PASSWORD = "correct-horse-battery"
TEAM, OUTSIDER = ("lead", "ana", "ben"), "visitor"
SETTINGS = """\
RUN_USER = {user}
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = http://127.0.0.1:{port}/
LOCAL_ROOT_URL = http://127.0.0.1:{port}/
OFFLINE_MODE = true
DISABLE_SSH = true
[database]
DB_TYPE = sqlite3
SQLITE_JOURNAL_MODE = WAL
SQLITE_TIMEOUT = 20000
[security]
INSTALL_LOCK = true
PASSWORD_HASH_ALGO = pbkdf2$1000$16
[oauth2]
ENABLED = false
[api]
MAX_RESPONSE_ITEMS = 2
[queue]
TYPE = channel
BATCH_LENGTH = 1
[actions]
ENABLED = false
[indexer]
ISSUE_INDEXER_TYPE = db
[cron.update_checker]
ENABLED = false
[log]
LEVEL = Warn
"""


class Gitea:
    """Its lists have two items to a page, so that small tests meet paging."""

    def __init__(self):
        user = (
            pwd.getpwuid(os.getuid()) if os.getuid() else pwd.getpwnam("nobody")
        )  # It does not run as root.
        folder = Path(tempfile.mkdtemp(prefix="gitea-"))
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        self.url, self.folder, self._names = f"http://127.0.0.1:{port}", folder, itertools.count(1)
        (folder / "app.ini").write_text(SETTINGS.format(user=user.pw_name, port=port))
        for path in (folder, folder / "app.ini"):
            os.chown(path, user.pw_uid, -1)
        command = ["gitea", "--work-path", folder, "--config", folder / "app.ini"]
        options = {"env": {"PATH": os.environ["PATH"], "HOME": str(folder)}, "cwd": folder}
        if not os.getuid():
            options |= {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}
        self._client = httpx2.Client(base_url=f"{self.url}/api/v1/", trust_env=False, timeout=60)
        with (folder / "output.log").open("w") as log:
            self._process = subprocess.Popen([*command, "web"], **options, stdout=log, stderr=log)
        try:
            wait_for(self._answers)
            first = ["--admin", "--username=lead", f"--password={PASSWORD}", "--email=lead@example.com"]
            subprocess.run(
                [*command, "admin", "user", "create", *first], **options, check=True, capture_output=True
            )
            for name in (*TEAM[1:], OUTSIDER):
                user = {"username": name, "password": PASSWORD, "email": f"{name}@example.com"}
                self.call("POST", "admin/users", **user, must_change_password=False)
        except BaseException:
            self.close()
            raise

    def _answers(self):
        assert self._process.poll() is None, (self.folder / "output.log").read_text()
        with contextlib.suppress(httpx2.TransportError):
            return self._client.get("version").is_success

    def close(self):
        self._client.close()
        self._process.kill()
        self._process.wait()
        shutil.rmtree(self.folder, ignore_errors=True)

    def send(self, method, path, who="lead", /, **body):
        return self._client.request(method, path, json=body or None, auth=(who, PASSWORD))

    def call(self, method, path, who="lead", /, **body):
        answer = self.send(method, path, who, **body)
        assert answer.is_success, f"{answer.status_code} {answer.text}"
        return answer.json() if answer.content else None

    def new_repository(self):
        """Its path. It is public and empty, and the team can push to it."""
        path = self.call("POST", "user/repos", name=f"shop-{next(self._names)}", default_branch="main")[
            "full_name"
        ]
        for name in TEAM[1:]:
            self.call("PUT", f"repos/{path}/collaborators/{name}", permission="write")
        return path

    def address(self, path, who=None):
        """For Git, with that person's login."""
        return f"{self.url.replace('://', f'://{who}:{PASSWORD}@') if who else self.url}/{path}.git"

    def bare(self, path):
        return self.folder / "data" / "gitea-repositories" / f"{path}.git"

    def token(self, who):
        asked = {"name": f"token-{next(self._names)}", "scopes": ["write:repository", "write:issue"]}
        return self.call("POST", f"users/{who}/tokens", who, **asked)["sha1"]
