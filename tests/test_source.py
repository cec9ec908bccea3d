import asyncio
import re
import shlex
import sys
from pathlib import Path

import pytest

from harness import HarnessError
from harness.base import source
from harness.features import cluster

TOP = Path(__file__).parents[1]
FROM_GIT = {"url": "https://me:pw@example.com/gh.git", "vcs_info": {"vcs": "git", "commit_id": "abc"}}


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
def test_a_missing_extra_is_installed_from_where_this_copy_came(monkeypatch, record, wanted):
    monkeypatch.setattr(source, "installed_from", lambda: record)
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(HarnessError) as caught:
        asyncio.run(cluster.connected("auto", None, {}, None).__aenter__())
    assert shlex.split(str(caught.value).splitlines()[-1])[-len(wanted) :] == wanted


def test_an_upgrade_is_not_pinned_to_the_installed_commit(monkeypatch):
    monkeypatch.setattr(source, "installed_from", lambda: FROM_GIT)
    assert "--upgrade 'git-harness @ git+https://example.com/gh.git'" in source.upgrade_advice()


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
    possessive = re.compile(r"\)(?:[*+?]|\{+[\d,]+\}+)\+")
    files = (path for package in ("harness", "cli") for path in (TOP / package).rglob("*.py"))
    assert [path for path in files if possessive.search(path.read_text())] == []
