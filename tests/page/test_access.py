"""Who `harness serve` answers."""

import contextlib
import http.client
import os
import subprocess
from urllib.parse import urlsplit

from tests.support.shell import HARNESS, commit, harness, wait_for, write


def test_only_the_page_with_its_token_is_answered(tmp_path):
    commit(tmp_path / "h", {"harness.yaml": "format: 1\n"})
    write(
        tmp_path,
        {"browser": f'#!/bin/sh\necho "$1" > {tmp_path}/url && mv {tmp_path}/url {tmp_path}/opened\n'},
    )
    (tmp_path / "browser").chmod(0o755)
    command = [HARNESS, "serve", "-H", tmp_path / "h", "--allow-host", "review.example.com"]
    environ = {**os.environ, "BROWSER": str(tmp_path / "browser")}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environ) as server:
        try:
            url = urlsplit(server.stdout.readline().strip())
            token = url.query.removeprefix("token=")
            bearer = {"Authorization": f"Bearer {token}"}

            def ask(path, body=None, **headers):
                connection = http.client.HTTPConnection(url.netloc)
                connection.request("GET" if body is None else "POST", path, body, headers)
                response = connection.getresponse()
                response.text = response.read().decode()
                connection.close()
                return response

            page = ask(f"/?{url.query}")
            assert url.hostname == "127.0.0.1"
            assert page.status == 200
            assert "Set-Cookie" not in page.headers
            policy = page.headers["Content-Security-Policy"]
            assert "default-src 'none'" in policy
            assert "frame-ancestors 'none'" in policy
            assert "unsafe" not in policy
            assert page.headers["Referrer-Policy"] == "no-referrer"
            assert ask("/api/edits", **bearer).text == "[]"
            assert ask("/api/edits", Host="review.example.com", **bearer).status == 200

            accept = "/api/edits/e-1/accept"
            refused = [
                *(ask(path) for path in ("/", "/api/edits", "/?token=wrong", "/?token=%C3%A9", "/?ticket=")),
                ask(accept, "{}"),
                ask(f"{accept}?{url.query}", "{}"),
                ask("/api/edits", Host="other.example.com", **bearer),
                ask(accept, "{}", Origin="https://other.example.com", **bearer),
            ]
            assert [response.status for response in refused] == [403] * len(refused)
            assert not any(token in response.text for response in refused)
            assert "There is no edit" in ask(accept, "{}", Origin=f"http://{url.netloc}", **bearer).text
            bodies = ("{", "[]", '{"text": 1}', b'{"text": "\xff"}', " " * 1_000_001)
            assert [ask(accept, body, **bearer).status for body in bodies] == [400, 400, 400, 400, 413]
            assert "not on this machine" in ask("/api/runs/r-0", **bearer).text

            wait_for((tmp_path / "opened").exists)
            opened = (tmp_path / "opened").read_text().strip()
            first, second = (ask(f"/?{urlsplit(opened).query}") for _ in range(2))
            assert token not in opened
            assert first.headers["Location"] == f"/?{url.query}"
            assert second.status == 403

            taken = harness("serve", "-H", tmp_path / "h", "--no-open", "--port", url.port, expect=2)
            assert f"Cannot listen on port {url.port}" in taken.stderr
        finally:
            server.terminate()
    assert server.returncode == 0


def test_a_host_and_an_origin_must_be_the_pages_own(checkout, serve):
    url = urlsplit(serve(*checkout.place, "--allow-host", " https://Review.example.com/ "))

    def answered(host, origin):
        with contextlib.closing(http.client.HTTPConnection(url.netloc)) as connection:
            connection.request(
                "GET", f"/?{url.query}", headers={"Host": host} | ({"Origin": origin} if origin else {})
            )
            return connection.getresponse().status == 200

    assert answered("localhost:9000", "http://localhost:9000")
    assert answered("review.example.com", "https://review.example.com")
    assert answered("127.0.0.1:8420", "https://review.example.com")
    assert not answered("127.0.0.1:8420", "http://127.0.0.1:3000")
    assert not answered("127.0.0.1:8420", "null")
    assert not answered("localhost.example.com", None)
    assert not answered("", None)


def test_a_wildcard_is_no_host(checkout):
    assert "one host name" in checkout.refusal("serve", "--no-open", "--allow-host", "*.example.com")


def test_an_agents_shell_cannot_serve_the_page():
    assert "Only a person" in harness("serve", "--no-open", env={"HARNESS_AGENT": "1"}, expect=2).stderr
