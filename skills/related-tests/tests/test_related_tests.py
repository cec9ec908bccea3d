import skill


def test_importers_come_before_the_rest_of_the_package(tmp_path, monkeypatch):
    files = {
        "tests/git/test_beside.py": "",
        "tests/test_direct.py": "from harness.git import lfs, refs\n",
        "tests/test_unrelated.py": "from harness.git.refs_extra import other\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)
    assert skill.find("harness/git/refs.py") == ["tests/test_direct.py", "tests/git/test_beside.py"]
