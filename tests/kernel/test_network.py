"""Every connection here goes to a server that the test has started on loopback."""

import asyncio
import shutil
import socket
import subprocess
import sys
from types import SimpleNamespace

import pytest

from harness.base.hosts import is_private, read_host
from harness.injected.commands import pip_command
from harness.kernel import sandbox
from harness.kernel.detached import job_state, kill_job, loopback_of_jobs, start_detached
from harness.kernel.network import presets
from harness.kernel.network.loopback import Shared
from harness.kernel.network.proxy import Proxy
from tests.kernel.rig import Rig, spec_for, until, wheel
from tests.support.web import serving

GET = "from urllib.request import urlopen\nprint(urlopen({!r}).read().decode())"
PROXIED = "!curl -sS --noproxy '' "
needs_curl = pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed")
PRIVATE = """
    127.0.0.1 127.8.8.8 0.0.0.0 10.1.2.3 172.16.0.1 192.168.1.1 169.254.1.1 100.64.0.1 198.18.0.1 224.0.0.1
    255.255.255.255 ::1 :: fe80::1 fd00::1 fec0::1 ::ffff:10.0.0.1 64:ff9b::a00:1 2002:a00:1:: ::10.0.0.1
"""


@pytest.mark.parametrize("address", PRIVATE.split())
def test_a_private_address_is_known_in_every_form(address):
    assert is_private(address)


@pytest.mark.parametrize("address", ["203.0.113.7", "11.0.0.1", "::ffff:11.0.0.1", "2a00::1"])
def test_a_public_address_is_not_private(address):
    assert not is_private(address)


@pytest.mark.parametrize(
    ("entry", "wanted", "covers"),
    [
        ("Example.COM.", "example.com:443", True),
        ("example.com", "a.example.com:443", False),
        ("example.com:8443", "example.com:443", False),
        ("*.example.com", "a.b.example.com:80", True),
        ("*.example.com", "badexample.com:80", False),
        ("*.example.com", "example.com:80", False),
        ("bücher.example", "xn--bcher-kva.example:443", True),
        ("*", "example.com:22", True),
        ("*", "10.0.0.1:80", False),
        ("*", "localhost:80", False),
        ("*.0.0.1", "10.0.0.1:80", False),
        ("10.0.0.1", "10.0.0.1:80", True),
        ("fd00::1", "[fd00:0::1]:80", True),
        ("localhost:5432", "127.0.0.1:5432", True),
    ],
)
def test_what_an_entry_covers(entry, wanted, covers):
    assert read_host(entry).covers(read_host(wanted)) == covers


@pytest.mark.parametrize("entry", ["", "https://a.example", "a.example/b", "a b", "a.*", "a:0", "localhost"])
def test_an_entry_that_is_no_host_is_refused(entry):
    with pytest.raises(ValueError):
        read_host(entry)


def through_proxy(entries, request, environ=None):
    async def send():
        with Shared() as loopback:
            proxy = Proxy(entries, environ or {}, loopback)
            await proxy.start()
            reader, writer = await asyncio.open_connection("127.0.0.1", loopback.proxy_port)
            writer.write(f"{request} HTTP/1.1\r\n\r\n".encode())
            reply = await reader.read()
            writer.close()
            proxy.close()
            return reply.decode()

    return asyncio.run(send())


@pytest.fixture
def named(monkeypatch):
    """A server to which every name leads."""
    look_up, asked = socket.getaddrinfo, []
    monkeypatch.setattr(
        socket, "getaddrinfo", lambda name, *a, **k: asked.append(name) or look_up("127.0.0.1", *a, **k)
    )
    with serving() as server:
        server.looked_up, server.by_name = asked, f"GET http://app.example:{server.server_port}/"
        yield server


@pytest.mark.parametrize("entry", ["app.example", "*.example", "*"])
def test_a_name_that_leads_to_a_private_address_needs_that_listed_too(named, entry):
    assert f"403 {named.host}, the private address of app.example" in through_proxy([entry], named.by_name)
    assert named.requests == []
    assert through_proxy([entry, named.host], named.by_name).endswith("served")


def test_an_unlisted_name_is_not_even_looked_up(named):
    assert "403 app.example:" in through_proxy([named.host], named.by_name)
    assert "app.example" not in named.looked_up


def test_the_persons_own_proxy_is_used(named):
    with serving() as company:
        reply = through_proxy(["app.example", named.host], named.by_name, {"HTTP_PROXY": company.url})
    assert "your own proxy answered HTTP/1.0 501" in reply
    assert named.requests == []


def test_the_default_index_comes_from_pip(monkeypatch, tmp_path):
    monkeypatch.setattr(presets, "_links", lambda *_: [])
    environ = {"HOME": str(tmp_path), "PIP_CONFIG_FILE": "/dev/null"}
    [index] = presets.indexes("python", environ)
    said = subprocess.run([*pip_command(), "index", "--help"], env=environ, capture_output=True, text=True)
    assert f"https://{index.host.name}/simple" in said.stdout


@pytest.fixture(scope="module", params=["bubblewrap", "landlock"] if sys.platform == "linux" else [])
def back_end(request):
    if fault := sandbox.availability({"HARNESS_SANDBOX": request.param}):
        pytest.skip(fault)
    return {"HARNESS_SANDBOX": request.param}


@pytest.fixture(scope="module")
def box(back_end, tmp_path_factory):
    folder, user = tmp_path_factory.mktemp("workspace"), tmp_path_factory.mktemp("user")
    for name in (".cache/ms-playwright/chromium-1/chrome", ".cache/pre-commit/patch1", ".cache/other/token"):
        (user / name).parent.mkdir(parents=True)
        (user / name).write_text("content")
    made = wheel(user, "tiny", "")
    with (
        serving() as listed,
        serving() as other,
        serving({f"/{made.name}": made.read_bytes()}) as files,
        serving({"/": '<a href="tiny/">', "/tiny/": f'<a href="{files.url}{made.name}">'}) as index,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setenv("HARNESS_HOME", str(user / "state"))
        environ = back_end | {"HOME": str(user), "PIP_INDEX_URL": index.url, "PIP_CONFIG_FILE": "/dev/null"}
        spec = spec_for(folder, environ=environ | {"XDG_CACHE_HOME": ""}, hosts=(listed.host, "python"))
        rig = Rig(spec).fresh()
        yield SimpleNamespace(rig=rig, spec=spec, listed=listed, other=other, folder=folder)
        rig.close()


def test_a_listed_port_is_reached_directly(box):
    assert box.rig.out(GET.format(box.listed.url)) == "served"


@needs_curl
@pytest.mark.parametrize("option", ["", "--proxytunnel "])
def test_a_listed_host_is_reached_through_the_proxy(box, option):
    assert box.rig.out(PROXIED + option + box.listed.url) == "served"


@needs_curl
@pytest.mark.parametrize("cell", [GET, PROXIED + "{}", PROXIED + "--proxytunnel {}"])
def test_another_host_is_refused_by_name(box, cell):
    output = box.rig.run(cell.format(box.other.url)).output
    assert f':{box.other.server_port}", reason)' in output
    assert box.other.requests == []


def test_a_preset_covers_the_persons_index_and_where_its_links_point(box):
    assert box.rig.out("%pip install tiny\nimport tiny") == "Installed."


def test_readonly_reaches_no_listed_host(box, start, back_end):
    rig = start(box.folder, "readonly", back_end, hosts=(box.listed.host,))
    assert "refused" in rig.error(GET.format(box.listed.url))


def test_a_jobs_server_is_reached_by_cells_and_outlives_their_sandbox(back_end, tmp_path, start):
    (folder := tmp_path / "work").mkdir()
    spec, job = spec_for(folder, environ=back_end), tmp_path / "jobs/one"
    server = "import http.server as s; w = s.HTTPServer(('127.0.0.1', 0), s.SimpleHTTPRequestHandler)"
    command = (
        f"{sys.executable} -c \"{server}; open('port', 'w').write(str(w.server_port)); w.serve_forever()\""
    )
    first = Rig(spec).fresh()
    try:
        start_detached(first.template.beside(spec), command, folder, job)
        until(lambda: (folder / "port").exists() and (folder / "port").read_text())
        port = (folder / "port").read_text()
        fetch = GET.format(f"http://127.0.0.1:{port}/port")
        assert first.out(fetch) == port
        first.close()
        assert start(folder, environ=back_end, loopback=loopback_of_jobs(spec, job.parent)).out(fetch) == port
        assert "refused" in start(folder, environ=back_end).error(fetch)
    finally:
        kill_job(job)
        until(lambda: job_state(job).status != "running")


def test_a_tool_in_the_persons_cache_is_in_the_sandboxs_too(box):
    assert (
        box.rig.out("!cd $XDG_CACHE_HOME/ms-playwright; mkdir firefox-1; cat chromium-1/chrome") == "content"
    )


@pytest.mark.parametrize("name", ["pre-commit/patch1", "other/token"])
def test_the_rest_of_that_cache_stays_hidden(box, name):
    assert "content" not in box.rig.run(f"!cat ~/.cache/{name} $XDG_CACHE_HOME/{name}").output


@pytest.mark.parametrize(
    "line",
    [
        "Error: EROFS: read-only file system, open '/etc/app.lock'",
        "curl: (6) Could not resolve host: example.com",
        "ConnectionRefusedError: [Errno 111] Connection refused",
    ],
)
def test_an_old_log_gets_no_hint(box, line):
    (box.folder / "old.log").write_text(line)
    assert box.rig.out("!cat old.log") == line


def test_a_write_that_is_really_refused_gets_one(box):
    assert "[sandbox: /etc/new is read-only" in box.rig.out("!touch /etc/new || true")
