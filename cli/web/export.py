"""`show --format html`: a run and its descendants as one redacted file."""

from harness.cli.web.document import saved
from harness.cli.web.rows import rows_of
from harness.cli.web.runs import heading
from harness.conversation import Json
from harness.text import one_line
from harness.trajectory.redaction import Redactor
from harness.trajectory.store import Store


def render_logs(store: Store, run: str, redactor: Redactor) -> str:
    runs = {member: _saved(store, member, redactor) for member in store.family(run)}
    return saved(runs[run]["title"] or run, {"root": run, "runs": runs}).text


def _saved(store: Store, run: str, redactor: Redactor) -> dict[str, Json]:
    rows = list(rows_of(store.events(run), redactor.text))
    about = heading(store, store.start(run))
    # The logged title may end in half a secret.
    title = one_line(next((row.text for row in rows if row.kind in ("user", "agent")), ""), 120)
    return {
        **about,
        **{key: redactor.text(about[key]) for key in ("name", "model")},
        "title": title,
        "rows": rows,
    }
