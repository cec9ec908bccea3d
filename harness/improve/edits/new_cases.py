"""The cases that an edit adds must load, or the gate would stop the edit long after its author has gone."""

from collections.abc import Mapping
from pathlib import PurePosixPath

from harness.git.commits import blob_id, listed
from harness.improve.edits.edit import Refused
from harness.improve.evals.case import File
from harness.improve.evals.casefile import CaseFile
from harness.improve.evals.cases import may_be_case
from harness.repo.repository import Repository

_FILE, _FOLDER = "100644", "040000"


def check_new_cases(repository: Repository, parent: str, files: Mapping[str, bytes | None]) -> None:
    new = {path: data or b"" for path, data in files.items() if path.startswith("evals/")}
    if not new:
        return
    existing = listed(repository.git, parent, [f"{repository.prefix}evals"])
    blobs = {path.removeprefix(repository.prefix): blob for path, blob in existing.items()}
    blobs |= {path: (_FILE, blob_id(data, parent)) for path, data in new.items()}
    blobs |= {str(above): (_FOLDER, "") for path in blobs for above in PurePosixPath(path).parents[:-2]}
    known = {path: File(path.rpartition("/")[2], *blob) for path, blob in blobs.items()}
    readers = [CaseFile(path, known) for path in new if may_be_case(path, known[path])]
    problems = [problem for reader in readers for problem in reader.read(new[reader.path])[1]]
    used = tuple(f"{path}/" for reader in readers for path in reader.used)
    for problem in problems:
        if problem.severity == "error" and not f"{problem.path}/".startswith(used):
            raise Refused(f"Its case would not load: {problem}")
