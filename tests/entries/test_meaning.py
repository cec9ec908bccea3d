import pytest

from tests.support.shell import commit, harness, write

MEMORIES = {
    "memories/releases.md": "Ship to production only on Tuesdays.\n",
    "memories/invoices.md": "Amounts are kept in cents.\n",
    "memories/배포.md": "배포는 화요일에만 한다\n",
    "memories/청구.md": "금액은 센트로 저장한다\n",
}


@pytest.fixture
def find(tmp_path, monkeypatch):
    monkeypatch.delenv("HARNESS_SEMANTIC")
    commit(tmp_path / "h", {"harness.yaml": "format: 1\nprompt: {semantic: true}\n", **MEMORIES})
    return lambda query, **options: harness("search", query, "-H", tmp_path / "h", "--json", **options)


def test_without_the_extra_search_says_so_and_uses_words(find, tmp_path):
    write(tmp_path, {"site/onnxruntime.py": "raise ImportError"})
    done = find("how are cents stored?", env={"PYTHONPATH": str(tmp_path / "site")})
    assert [hit.name for hit in done.json] == ["invoices"]
    assert done.stderr.count("`semantic` extra") == 1


@pytest.mark.slow
def test_meaning_finds_what_shares_no_word_and_leaves_korean_to_the_words(find):
    pytest.importorskip("onnxruntime", reason="needs the `semantic` extra")
    assert find("how is money stored?").json[0].name == "invoices"
    assert find("which weekday may we deploy?").json[0].name == "releases"
    assert [hit.name for hit in find("화요일 배포").json] == ["배포"]
