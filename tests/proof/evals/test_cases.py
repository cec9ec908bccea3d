import pytest
from ruamel.yaml import YAML

from tests.proof.evals.rig import suite
from tests.support.schemas import validate
from tests.support.shell import git, write

SUM = """task: Add them.
workspace: data
check:
  - {equals: 007}
  - {score: ./s, at_least: -1}
split: holdout
"""
PLAIN = "task: x\ncheck: {contains: y}\n"


def problems_with(bench, contents):
    write(bench.folder / "evals", contents)
    return bench.json("check", expect=None).problems


def chosen(bench, *words):
    """The cases that `eval` would attempt. With a model that has no key, each ends at once."""
    return [attempt.case for attempt in suite(bench, *words, model="anthropic/claude-opus-5").attempts]


def test_cases_are_found_in_subfolders_but_not_among_a_cases_files(bench):
    others = dict.fromkeys(["a/data/c.yaml", "fixtures/c.yaml", "hidden/c.yml", "recordings/c.yaml"], PLAIN)
    [problem] = problems_with(bench, {"a/sum.yaml": SUM, "합계.yml": PLAIN, **others})
    assert (problem.path, problem.severity) == ("evals/a/data/c.yaml", "warning")
    assert chosen(bench) == ["a/sum", "합계"]
    for name in ("a", "a/*", "a/sum", ".harness/evals/a/sum.yaml", "--split=holdout"):
        assert chosen(bench, name) == ["a/sum"]
    assert "Did you mean a/sum" in bench.refusal("eval", "a/sun")


def test_a_case_fits_the_published_schema():
    validate(YAML().load(SUM), "case")


def test_a_result_stands_through_a_comment_in_its_case_but_not_a_change_to_its_fixture(bench, model):
    text, model.otherwise = f"{PLAIN}workspace: data\n", "y"
    bench.configure(files={"evals/sum.yaml": text, "evals/data/n.csv": "1\n"})
    suite(bench)
    write(bench.folder, {"evals/sum.yaml": f"# A comment.\n{text}"})
    assert suite(bench, resume=True).resumed == 1
    write(bench.folder, {"evals/data/n.csv": "2\n"})
    assert suite(bench, resume=True).resumed == 0
    assert git(bench.folder, "diff", "--cached") == ""


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_case_saved_on_windows_reads_the_same(bench, model, encoding):
    text, model.otherwise = "task: x\ncheck: {contains: 007}\n", "007"
    write(bench.folder, {"evals/c.yaml": text})
    assert suite(bench).passed
    write(bench.folder, {"evals/c.yaml": text.replace("\n", " \r\n").encode(encoding)})
    assert suite(bench, resume=True).resumed == 1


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
def test_a_bad_case_names_its_line_and_cause(bench, text, line, cause):
    write(bench.folder, {"evals/data/f": "1"})
    (bench.folder / "evals/link").symlink_to(bench.workspace)
    [problem] = problems_with(bench, {"bad.yaml": text, "good.yaml": PLAIN})
    assert (problem.path, problem.line) == ("evals/bad.yaml", line)
    assert cause in problem.cause


def test_a_good_case_runs_beside_a_bad_one_if_it_is_named(bench):
    write(bench.folder, {"evals/bad.yaml": "task: x", "evals/good.yaml": PLAIN})
    assert chosen(bench, "good") == ["good"]
