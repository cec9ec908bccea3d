import json
from importlib.resources import files

import jsonschema
import pytest

from harness.base.errors import UsageError
from harness.entries.cases import Check, load_cases
from harness.entries.documents import load_yaml
from harness.entries.repository import Repository
from tests.support.shell import commit, git, write

SUM = """task: Add them.
workspace: data
check:
  - {equals: 007}
  - {score: ./s, at_least: -1}
split: holdout
"""
PLAIN = "task: x\ncheck: {contains: y}\n"


@pytest.fixture
def repository(tmp_path):
    commit(tmp_path, {".harness/harness.yaml": "format: 1\n"})
    return Repository.open(tmp_path)


def loaded(repository, contents):
    write(repository.folder / "evals", contents)
    return load_cases(repository)


def test_cases_are_found_in_subfolders_but_not_among_a_cases_files(repository):
    others = dict.fromkeys(["a/data/c.yaml", "fixtures/c.yaml", "hidden/c.yml", "recordings/c.yaml"], PLAIN)
    found = loaded(repository, {"a/sum.yaml": SUM, "합계.yml": PLAIN, **others})
    assert [case.name for case in found.cases] == ["a/sum", "합계"]
    assert [(problem.path, problem.severity) for problem in found.problems] == [
        ("evals/a/data/c.yaml", "warning")
    ]
    assert found.cases[0].checks == (Check("equals", "007"), Check("score", "./s", -1))
    for name in ("a", "a/*", "a/sum", ".harness/evals/a/sum.yaml"):
        assert found.select([name]) == found.select(split="holdout") == [found.cases[0]]
    with pytest.raises(UsageError, match="Did you mean a/sum"):
        found.select(["a/sun"])
    schema = json.loads((files("harness") / "schemas/case.json").read_text())
    jsonschema.validate(load_yaml(SUM).value, schema)


def test_a_commit_gives_the_cases_it_had_and_a_digest_follows_the_fixture(repository):
    commit(repository.folder, {"evals/sum.yaml": SUM, "evals/data/n.csv": "1\n"})
    (before,) = load_cases(repository).cases
    assert loaded(repository, {"sum.yaml": f"# A comment.\n{SUM}"}).cases[0].digest == before.digest
    assert loaded(repository, {"data/n.csv": "2\n"}).cases[0].digest != before.digest
    assert load_cases(repository, "HEAD").cases == (before,)
    assert load_cases(repository, "HEAD~").cases == ()
    assert git(repository.top, "diff", "--cached") == ""


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_case_saved_on_windows_reads_the_same(repository, encoding):
    clean = loaded(repository, {"c.yaml": PLAIN})
    assert loaded(repository, {"c.yaml": PLAIN.replace("\n", " \r\n").encode(encoding)}) == clean


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("task: x\ncheck: {contain: y}", 2, "`contain` is not a check"),
        ("task: x\ncheck: {contains: ''}", 2, "tests nothing"),
        ("task: x\ncheck: {matches: '('}", 2, "not a regular expression"),
        ("task: x", None, "no check"),
        ("check: {contains: y}", None, "no `task`"),
        (f"{PLAIN}workspace: ../skills", 3, "outside evals/"),
        (f"{PLAIN}context: /etc/passwd", 3, "outside evals/"),
        (f"{PLAIN}recording: ../../r", 3, "outside evals/"),
        (f"{PLAIN}workspace: .", 3, "holds the case itself"),
        (f"{PLAIN}workspace: link", 3, "is a link"),
        (f"{PLAIN}workspace: gone", 3, "missing"),
        (f"{PLAIN}workspace: data\nhidden: data/f", 4, "not hidden"),
        (f"{PLAIN}workspace: {{repo: x}}", 3, "go together"),
        (f"{PLAIN}split: test", 3, "not a known choice"),
        (f"{PLAIN}limits: {{turns: many}}", 3, "not a number"),
        (f"{PLAIN}task: z", 3, "set twice"),
        (f"{PLAIN}format: 2", 3, "format 2"),
    ],
)
def test_a_bad_case_names_its_line_and_cause_and_the_rest_load(repository, text, line, cause):
    write(repository.folder, {"evals/data/f": "1"})
    (repository.folder / "evals/link").symlink_to(repository.top)
    found = loaded(repository, {"bad.yaml": text, "good.yaml": PLAIN})
    (problem,) = found.problems
    assert (problem.path, problem.line) == ("evals/bad.yaml", line) and cause in problem.cause
    assert [case.name for case in found.cases] == ["good"]
