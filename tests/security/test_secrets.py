"""Secrets reach neither the scripted model nor a log, and long output stays with its run."""

import json
import os
import re
import shutil
import sys
from pathlib import Path

import pytest

from harness.base import home
from tests.security.cells import answer, play, remarks, told
from tests.support import mcp_server
from tests.support.scripted import code
from tests.support.shell import call, commit, git, holding, write

PASSWORD, TOKEN = "Tr0ub4dor&3xyz", "k8Jq2LmZ0x7Vb4Nc9Rt5Yw1EpA3sD6fG"
VALUES = [PASSWORD, "correcthorsebattery9", "django-insecure-k#9x!2m", "swordfish", "uR1-pa55", TOKEN]
ENV = f"""PORT=8080
DB_PASSWORD={PASSWORD}
export SMTP_PASS=correcthorsebattery9 # mail
SECRET_KEY='django-insecure-k#9x!2m'
ADMIN_PASSWORD="swordfish"
DATABASE_URL=postgres://app:uR1-pa55@db/shop
API_TOKEN={TOKEN}
"""
READ = "token = open('.env').read().split('=')[-1].strip()"
LONG = "import os; print(os.getcwd(), '\\n'.join(f'line {n}' for n in range(3000)))"


@pytest.fixture
def project(bench):
    commit(bench.workspace, {".gitignore": ".env\n"})
    write(bench.workspace, {".env": ENV})
    bench.configure(context_window=200_000)  # so that output is cut after 5,000 characters
    return bench


def leaked(bench, *values):
    """Those that a request, a log or a kept output holds."""
    sent = json.dumps(bench.model.requests)

    def logged(value):
        return [path for path in holding(value, bench.store.folder) if path.suffix in (".jsonl", ".txt")]

    return [value for value in values or VALUES if value in sent or logged(value)]


def command(bench, *words, stdin=None):
    return call(*words, "-H", bench.folder, stdin=stdin).stdout


def test_a_printed_env_file_keeps_its_settings_and_loses_its_secrets(project):
    printed, *_, length = play(project, "!cat .env", "open('.env').read()", f"{READ}; len(token)")
    assert leaked(project) == []
    assert printed.output.startswith("PORT=8080\nDB_PASSWORD=[redacted DB_PASSWORD]\n")
    assert "postgres://app:[redacted DATABASE_URL]@db/shop" in printed.output
    assert length.output.strip() == str(len(TOKEN))


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("api/.env.local", f"\ufeffDB_PASSWORD = {PASSWORD}\r\n"),
        ("deploy/prod.env", f"DB_PASSWORD={PASSWORD}\n".encode("utf-16")),
        (".envrc", f"use nix\n# export OLD_PASSWORD='{PASSWORD}'\n"),
        (".env", f'BROKEN="unclosed\nDB_PASSWORD: {PASSWORD}\n'),
        (".env", f'PRIVATE_KEY="one\n{PASSWORD}-and-more\nthree"\n'),
        (".npmrc", f"//registry.example.com/:_authToken={PASSWORD}\n"),
    ],
    ids=["windows", "utf-16", "comment", "broken", "lines", "npm"],  # pytest puts an id in the environment
)
def test_its_kin_are_read_too(bench, name, data):
    write(bench.workspace, {name: data, "value": PASSWORD + "-and-more"})
    play(bench, "!cat value")
    assert leaked(bench, PASSWORD) == []


UNUSUAL = {
    "ADMIN_PIN": "48213",
    "STRIPE_SK": "plainlettersonly",
    "MAX_PASSWORD": "horsestaple",
    "DB_PASSWORD": "your-dog-has-fleas",
    "MAIL_PASSWORD": "gr\u00fcnerApfel",
    "ACME": TOKEN,
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-be"])
def test_an_env_file_loses_its_secrets_whatever_their_names_and_its_encoding(bench, encoding):
    settings = "LED_PIN=13\nMIN_PASSWORD=8\nAPI_KEY=your-api-key-here\nMODEL=gpt-4o-2024-08-06\n"
    text = "".join(f"{name}={value}\n" for name, value in UNUSUAL.items()) + settings
    mark = "\ufeff" if encoding == "utf-16-be" else ""
    write(bench.workspace, {".env": (mark + text).encode(encoding)})
    printed, as_bytes = play(bench, "!cat .env", "open('.env', 'rb').read()")
    expected = "".join(f"{name}=[redacted {name}]\n" for name in UNUSUAL) + settings
    assert printed.output == expected
    assert as_bytes.output == f"{expected.encode()}\n"


def test_a_random_value_that_the_projects_source_has_stays_readable_there(bench):
    commit(bench.workspace, {"app.py": f"QUEUE = '{TOKEN}'\n"})
    write(bench.workspace, {".env": f"QUEUE={TOKEN}\n"})
    (cell,) = play(bench, "!cat app.py")
    assert TOKEN in cell.output


def test_files_of_credentials_in_other_formats_are_kin(bench):
    files = {
        "config/secrets.yml": "db:\n  password: {}\n",
        "credentials.json": '{{"client_secret": "{}"}}',
        "terraform.tfvars": 'db_password = "{}"\n',
        "prod.env.bak": "DB_PASSWORD={}\n",
        ".netrc": "machine example.com login al password {}\n",
        ".pgpass": "db:5432:shop:al:{}\n",
        ".git-credentials": "https://al:{}@example.com\n",
    }
    values = {name: f"v{number}Zq81x{number}k" for number, name in enumerate(files)}
    write(bench.workspace, {name: text.format(values[name]) for name, text in files.items()})
    (cell,) = play(bench, f"!cat {' '.join(files)}")
    assert cell.output.count("[redacted ") == len(files)
    assert leaked(bench, *values.values()) == []


def test_a_password_in_a_remotes_address_is_masked(project):
    git(project.workspace, "remote", "add", "mine", f"https://al:{TOKEN[::-1]}@example.com/shop.git")
    (cell,) = play(project, "!git remote get-url mine")
    assert cell.output == "https://al:[redacted remote]@example.com/shop.git\n"


def test_an_env_file_that_a_cell_makes_or_removes_counts(project):
    play(project, "!mkdir api; echo NEW_TOKEN=made$((6*7))now | tee api/.env; cat .env; rm .env")
    assert leaked(project, "made42now", *VALUES) == []


def test_an_env_file_that_is_a_pipe_is_not_waited_for(bench):
    os.mkfifo(bench.workspace / ".env")
    assert play(bench, "print(1)")[0].output == "1\n"


def test_weak_values_leave_source_as_it_is(bench):
    source = """import myshop  # on postgres
password = os.getenv("DB_PASSWORD", "postgres") or "changeme"
services: {db: {image: postgres, environment: [ - DB_PASSWORD=postgres ]}}
fallback = "dev-4711-key"
"""
    commit(bench.workspace, {"app.py": source, ".env.example": "SECRET_KEY=dev-4711-key\n"})
    weak = {
        "DB_PASSWORD": "postgres",
        "JWT_SECRET": "changeme",
        "MQ_PASS": "myshop",
        "SECRET_KEY": "dev-4711-key",
    }
    write(bench.workspace, {".env": "".join(f"{name}={value}\n" for name, value in weak.items())})
    read, env = play(bench, "!cat app.py", "!cat .env")
    assert read.output == source
    assert env.output == "".join(f"{name}=[redacted {name}]\n" for name in weak)


@pytest.mark.parametrize("filler", [60_000, 600_000])
@pytest.mark.parametrize("inside", [3, 16])
def test_a_token_across_the_cut_leaves_no_half(project, filler, inside):
    (plain,) = play(project, f"print('.' * {filler})")
    cut = plain.output.index("\n[… cut")
    (cell,) = play(project, f"{READ}\nprint('.' * {cut - inside} + token + '.' * {filler})")
    assert cell.output.index("\n[… cut") == cut
    assert f".{TOKEN[:3]}" not in cell.output
    assert leaked(project) == []


def test_answers_host_calls_jobs_checks_and_tasks_are_masked(project, model):
    cells = [
        f"{READ}\nprint(await (await background('cat .env')).wait())",
        "await llm('.' * 1990 + token + '.' * 5000)",
    ]
    model.script(code(*cells), "Read.", code("finish({'found': token})"))
    result = project.run(f"The password is {PASSWORD}.", until=("cat .env",))
    assert result.answer == {"found": "[redacted API_TOKEN]"}
    assert "[redacted DB_PASSWORD]" in project.events(result.run, "check")[0].output
    assert leaked(project, *VALUES, TOKEN[:8]) == []


def test_an_approved_command_hands_the_kernel_no_key(project, model, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "made-up-key-4-a-test")
    write(tmp_path, {"key": "made-up-key-4-a-test"})
    model.script(code("finish((await request_approval('cat ../key', 'needed'))['output'][::-1])"))
    run = project.start(approvals="wait")
    answer(project)
    assert project.wait(run).answer[::-1] == "[redacted OPENAI_API_KEY]"
    assert leaked(project, "made-up-key-4-a-test") == []


def test_a_request_for_approval_that_holds_a_secret_is_refused(project):
    (cell,) = play(project, f"{READ}\nawait request_approval(f'deploy --with {{token}}', 'needed')")
    assert "The request holds a secret" in cell.output
    assert leaked(project) == []


def test_the_variables_of_the_sandbox_and_of_mcp_servers_are_masked(bench, monkeypatch):
    values = {"SHOP_DB": "s4ndb0x-value", "SHOP_ID": "mcp-env-v4lue", "SHOP_HEAD": "mcp-h3ader-value"}
    for name, value in values.items():
        monkeypatch.setenv(name, value)
    server = mcp_server.serve_http()
    web = {"url": f"http://127.0.0.1:{server.server_port}", "headers": {"X-Shop": "${SHOP_HEAD}"}}
    own = {"command": sys.executable, "args": [mcp_server.__file__, os.devnull], "env": {"A": "${SHOP_ID}"}}
    servers = {name: each | {"default": "allow"} for name, each in {"web": web, "own": own}.items()}
    bench.configure(f"sandbox: {{env: [SHOP_DB]}}\nmcp: {json.dumps(servers)}")
    cells = ["(await mcp.own.inspect())['env']['A']", "(await mcp.web.inspect())['headers']['x-shop']"]
    found = play(bench, "!echo $SHOP_DB", *cells)
    server.shutdown()
    assert [cell.output.strip("'\n") for cell in found] == [f"[redacted {name}]" for name in values]
    assert leaked(bench, *values.values()) == []


def test_a_name_or_a_folder_that_a_server_is_given_is_no_secret(bench, monkeypatch, tmp_path):
    (folder := tmp_path / "Data 2").mkdir()
    monkeypatch.setenv("SHOP_WHO", "alexandra")
    monkeypatch.setenv("SHOP_DATA", str(folder))
    bench.configure("mcp: {own: {command: none, env: {A: '${SHOP_WHO}', B: '${SHOP_DATA}'}}}")
    assert play(bench, "!echo $SHOP_WHO $SHOP_DATA")[0].output == f"alexandra {folder}\n"


def test_a_chats_own_commands_and_attachments_are_masked(project, model):
    write(project.workspace, {"long": "." * 3997 + TOKEN + "." * 9000})
    model.script("Seen.")
    command(project, "--trust", "-C", str(project.workspace), stdin="!cat long\nLook at @.env\n")
    assert "DB_PASSWORD=[redacted DB_PASSWORD]" in model.requests[0].text
    assert leaked(project, *VALUES, f".{TOKEN[:3]}") == []


def test_evidence_and_exports_lose_the_secrets_of_a_file_that_nobody_knew(bench):
    write(bench.workspace, {"notes.txt": ENV})
    play(bench, "!cat notes.txt", "await harness.create('memory', 'm', 'Tabs.', description='d', reason='r')")
    committed = git(bench.folder, "log", "--all", "-p")
    assert "PORT=8080" in committed
    for shared in (committed, *(command(bench, "show", "--format", form) for form in ("html", "md"))):
        assert [value for value in (*VALUES, "Tr0ub4dor") if value in shared] == []


def test_a_refiners_instructions_are_masked(project, model):
    play(project, "print(1)")
    model.script("No edit.")
    command(project, "refine", "--instructions", f"Why {PASSWORD}?", "--trust", "-C", str(project.workspace))
    assert "Why [redacted DB_PASSWORD]?" in model.requests[-1].task
    assert leaked(project) == []


@pytest.mark.parametrize("decision", ["reject", "revert"])
def test_a_reason_that_quotes_a_secret_is_committed_without_it(project, decision):
    play(project, "await harness.create('memory', 'm', 'Tabs.', description='d', reason='r')")
    (edit,) = json.loads(command(project, "log", "--json"))
    if decision == "revert":
        command(project, "accept", edit["id"], "--trust")
    command(project, decision, edit["id"], "--reason", f"It has {PASSWORD}", "-C", str(project.workspace))
    assert "It has [redacted DB_PASSWORD]" in git(project.folder, "log", "--all")


def test_a_cell_that_would_write_a_mask_is_not_run(project):
    (cell,) = play(project, "open('.env', 'w').write('PORT=9090\\nDB_PASSWORD=[redacted DB_PASSWORD]')")
    assert cell.status == "skipped"
    assert (project.workspace / ".env").read_text() == ENV


def test_a_mask_that_reaches_a_file_through_a_variable_is_reported_to_both_sides(project):
    play(
        project,
        "job = await background('cat .env'); await job.wait()",
        "open('copy', 'w').write(await job.tail())",
    )
    (run,) = project.store.ids()
    assert f"into {project.workspace / 'copy'}" in told(project, run, "masks")[0]
    assert f"into {project.workspace / 'copy'}" in remarks(project, run)[-1]


def test_the_agent_commits_no_new_env_file(bench):
    write(bench.workspace, {".env": ENV, "app.py": "pass\n"})
    _, named = play(bench, "await commit('All', ['.'])", "await commit('Env', ['.env'])")
    assert git(bench.workspace, "ls-files").split() == ["README.md", "app.py"]
    assert "holds secrets" in named.output


def test_a_run_whose_outputs_were_masked_replays_the_same(project, model):
    cells = ["!cat .env", f"{READ}\nprint('.' * 4990 + token + '.' * 30_000)", "await llm(token)"]
    model.script(code(*cells), "Read.", code("finish(token)"))
    run = project.run().run
    report = project.json("replay", run, "--trust", expect=None)
    assert report.status == "identical", report.divergence
    assert leaked(project) == []


def whole_of(cell):
    return Path(re.search(r"the whole is in (\S+)", cell.output)[1])


def test_the_whole_of_a_long_output_outlives_its_run(bench):
    (cell,) = play(bench, LONG)
    (run,) = bench.store.ids()
    assert "line 1500\n" not in cell.output
    assert "line 1500\n" in whole_of(cell).read_text()
    assert "line 1500\n" in command(bench, "show", run)
    assert r"line 1500\n" in command(bench, "show", run, "--format", "html")


def test_a_resumed_run_reads_it_though_the_caches_were_cleared_and_replays(bench, model):
    (cell,) = play(bench, LONG)
    (run,) = bench.store.ids()
    shutil.rmtree(home.home() / "cache")
    model.script(code(f"finish(open({str(whole_of(cell))!r}).read().splitlines()[1500])"))
    assert bench.resume(run, "Read the middle.").answer == "line 1500"
    report = bench.json("replay", run, "--trust", expect=None)
    assert report.status == "identical", report.divergence
