"""The page as one document, served or saved, under a policy that allows only its own script and style."""

import base64
import hashlib
import html
import json
from dataclasses import dataclass
from pathlib import Path
from string import Template

import msgspec

from harness.base.conversation import Json
from harness.base.errors import UsageError
from harness.base.redaction import Redactor
from harness.base.text import one_line
from harness.cli.web.catalogue import Catalogue
from harness.cli.web.rows import rows_of
from harness.cli.web.runs import changes
from harness.entries.repository import Repository
from harness.trajectory.events import WorkspaceChanged
from harness.trajectory.outputs import made_whole
from harness.trajectory.store import Store

_STATIC = Path(__file__).with_name("static")
_STYLES = ("base.css", "events.css", "screens.css")
_SHARED = ("dom.js", "state.js", "text.js", "diff.js", "feed.js", "run.js")
_SCREENS = ("edit.js", "edits.js", "runs.js", "plot.js", "history.js", "approvals.js")
_SERVED = (*_SHARED, "actions.js", "list.js", *_SCREENS, "app.js")
_MOST_OUTPUT = 32 * 2**20  # bytes of one output, in a saved file


@dataclass(frozen=True)
class Document:
    text: str
    policy: str


def served() -> Document:
    return _document("Git Harness", _SERVED, "'self'", None)


def saved(title: str, data: object) -> Document:
    """It holds its data, and may connect to nothing."""
    return _document(title, (*_SHARED, "saved.js"), "'none'", data)


def _document(title: str, scripts: tuple[str, ...], connect: str, data: object) -> Document:
    style, script = _joined(_STYLES), '"use strict";\n' + _joined(scripts)
    policy = (
        f"default-src 'none'; script-src {_hash(script)}; style-src {_hash(style)}; img-src data:; "
        f"connect-src {connect}; base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
    )
    text = Template(_joined(("page.html",))).substitute(
        title=html.escape(title),
        policy=policy,
        style=style,
        script=script,
        data=json.dumps(msgspec.to_builtins(data), separators=(",", ":")).replace("<", "\\u003c"),
    )
    return Document(text, policy)


def _joined(names: tuple[str, ...]) -> str:
    return "\n".join((_STATIC / name).read_text(encoding="utf-8") for name in names)


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


def render_logs(repository: Repository, run: str, redactor: Redactor) -> str:
    runs = {member: _saved(repository, member, redactor) for member in Store(repository.runs).family(run)}
    return saved(runs[run]["title"] or run, {"root": run, "runs": runs}).text


def _saved(repository: Repository, run: str, redactor: Redactor) -> dict[str, Json]:
    store = Store(repository.runs)
    start, events = store.start(run), list(store.events(run))
    rows = list(rows_of(made_whole(events, store.folder / start.root, _MOST_OUTPUT), redactor.text))
    about = Catalogue(store).heading(start)
    # A child that changed nothing itself is not worth a look at the workspace.
    changed = start.parent is None or any(isinstance(event, WorkspaceChanged) for event in events)
    try:
        diff = changes(repository, run) if changed else ""
    except UsageError as error:
        diff = redactor.text(str(error))
    # The logged title may end in half a secret.
    title = one_line(next((row.text for row in rows if row.kind in ("user", "agent")), ""), 120)
    return {
        **about,
        **{key: redactor.text(about[key]) for key in ("name", "model")},
        "title": title,
        "rows": rows,
        "diff": diff,
    }
