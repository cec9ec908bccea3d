import logging
import sys

import pytest

from harness.entries import meaning, trees
from harness.entries.compile import compile_tree
from harness.entries.repository import Repository
from harness.entries.search import search
from tests.support.shell import commit

MEMORIES = {
    "memories/releases.md": "Ship to production only on Tuesdays.\n",
    "memories/invoices.md": "Amounts are kept in cents.\n",
    "memories/배포.md": "배포는 화요일에만 한다\n",
    "memories/청구.md": "금액은 센트로 저장한다\n",
}


@pytest.fixture
def find(tmp_path, monkeypatch):
    monkeypatch.delenv("HARNESS_SEMANTIC")
    commit(tmp_path, {"harness.yaml": "format: 1\nprompt: {semantic: true}\n", **MEMORIES})
    repository = Repository.open(tmp_path)
    compiled = compile_tree(repository, trees.snapshot(repository))
    meaning._encoder.cache_clear()
    yield lambda query: [hit.entry.name for hit in search(repository, compiled, query)]
    meaning._encoder.cache_clear()


def test_without_the_extra_search_says_so_and_uses_words(find, monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with caplog.at_level(logging.WARNING):
        assert (find("cents"), find("how is money stored?")) == (["invoices"], [])
    assert caplog.text.count("`semantic` extra") == 1


@pytest.mark.slow
def test_meaning_finds_what_shares_no_word_and_leaves_korean_to_the_words(find):
    pytest.importorskip("onnxruntime", reason="needs the `semantic` extra")
    assert find("how is money stored?")[0] == "invoices"
    assert find("which weekday may we deploy?")[0] == "releases"
    assert find("화요일 배포") == ["배포"]
