import re
import shlex
import sys
from pathlib import Path

import pytest

from tests.proof.evals.rig import case
from tests.support.shell import write

TOP = Path(__file__).parents[1]
FROM_GIT = {"url": "https://me:pw@example.com/gh.git", "vcs_info": {"vcs": "git", "commit_id": "abc"}}


def sources_with(pattern):
    files = (path for package in ("harness", "cli") for path in (TOP / package).rglob("*.py"))
    return [path.relative_to(TOP).as_posix() for path in files if re.search(pattern, path.read_text())]


@pytest.mark.parametrize(
    ("record", "wanted"),
    [
        (FROM_GIT, ["git-harness[ray] @ git+https://example.com/gh.git@abc"]),
        ({"url": TOP.as_uri(), "dir_info": {"editable": True}}, ["-e", f"{TOP}[ray]"]),
        ({"url": TOP.as_uri(), "dir_info": {}}, [f"{TOP}[ray]"]),
        ({"url": (TOP / "gone").as_uri(), "dir_info": {}}, ["/path/to/your/clone[ray]"]),
        (None, ["/path/to/your/clone[ray]"]),
    ],
)
def test_a_missing_extra_is_installed_from_where_this_copy_came(
    bench, installed_from, monkeypatch, record, wanted
):
    installed_from(record)
    monkeypatch.setitem(sys.modules, "ray", None)
    write(bench.folder, case("c"))
    advice = bench.refusal("eval", "--ray", "auto", "--trust").splitlines()[-1]
    assert shlex.split(advice)[-len(wanted) :] == wanted


def test_an_upgrade_is_not_pinned_to_the_installed_commit(checkout, installed_from):
    installed_from(FROM_GIT)
    write(checkout.folder, {"harness.yaml": "format: 2\n"})
    assert "--upgrade 'git-harness @ git+https://example.com/gh.git'" in checkout.refusal("compile")


def test_no_message_or_page_advises_the_bare_name():
    bare = re.compile(r"(?i)\b(install|upgrade|needs)\W+(-\S+\W+)*git-harness(?!(\[\w+\])? @)")
    files = [
        TOP / "README.md",
        *TOP.glob("docs/*.md"),
        *TOP.glob("harness/**/*.py"),
        *TOP.glob("cli/**/*.py"),
    ]
    assert [str(file) for file in files if bare.search(file.read_text())] == []


def test_no_pattern_has_a_possessive_group():
    """Python before 3.11.5 mismatches them, which left secrets unmasked. An atomic group does as well."""
    assert sources_with(r"\)(?:[*+?]|\{+[\d,]+\}+)\+") == []


def test_no_code_calls_what_a_python_built_for_an_old_c_library_lacks():
    """Conda's Python has none of these, and Landlock did not start there."""
    assert (
        sources_with(r"\b(os\.(memfd_create|pidfd_open|copy_file_range|getrandom)|pidfd_send_signal)\(") == []
    )


def test_one_file_says_what_a_runs_purpose_means():
    assert sources_with(r"\.purpose (==|!=|in|not in) ") == ["harness/trajectory/kinds.py"]


def test_only_the_reader_of_the_first_releases_logs_searches_a_reason_for_words():
    assert sources_with(r'" in \(?[\w.]+\.reason\b') == ["harness/runtime/run.py"]
