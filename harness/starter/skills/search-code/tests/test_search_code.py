import subprocess
from pathlib import Path

import pytest
import skill


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("src").mkdir()
    Path("src/shop.py").write_text("TAX = 2\n\ndef total(items):\n    return sum(items) * TAX\n")
    Path("src/cart.go").write_text("func (c *Cart) total() int {\n")
    Path("image.bin").write_bytes(b"\0total")


def test_matches_have_a_path_and_line_and_skip_binary_files():
    assert skill.grep("total", glob="*.py") == "src/shop.py:3: def total(items):"
    assert "image.bin" not in skill.grep("total")
    assert skill.grep("absent") == "No matches."


def test_matches_past_the_limit_are_counted():
    assert skill.grep("TAX", limit=1) == "src/shop.py:1: TAX = 2\n[1 more matches]"


def test_a_long_line_is_cut_around_the_match():
    Path("min.js").write_text("x" * 5000 + "needle" + "y" * 5000, encoding="utf-16")
    found = skill.grep("needle")
    assert "needle" in found
    assert len(found) < 250


def test_definitions_are_found_and_uses_are_not():
    assert skill.definition("TAX") == "src/shop.py:1: TAX = 2"
    assert len(skill.definition("total").splitlines()) == 2


def test_ignored_files_are_skipped():
    subprocess.run(["git", "init", "-q"], check=True)
    Path(".gitignore").write_text("*.go\n")
    assert skill.files("src/**/*") == ["src/shop.py"]


def test_a_missing_folder_is_an_error():
    with pytest.raises(FileNotFoundError):
        skill.grep("x", "absent")
