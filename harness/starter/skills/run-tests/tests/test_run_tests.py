import pytest
import skill


def test_a_pass_is_brief(tmp_path):
    result = skill.run("seq 500; echo 500 passed; seq 9", tmp_path)
    assert result.passed
    assert str(result).splitlines()[1:] == ["500 passed"]


def test_a_failure_is_picked_out_of_long_output(tmp_path):
    (tmp_path / "log").write_text("noise\n" * 300 + "\x1b[31mE   assert 1 == 2\x1b[0m\n" + "noise\n" * 300)
    result = skill.run("cat log; exit 3", tmp_path)
    assert bool(result) is False
    assert result.exit_code == 3
    assert str(result).splitlines()[1] == "E   assert 1 == 2"
    assert len(str(result).splitlines()) < 12 < len(result.output.splitlines())


def test_a_run_that_never_ends_is_stopped(tmp_path):
    assert str(skill.run("tail -f /dev/null", tmp_path, timeout=0.05)).startswith("timed out")


@pytest.mark.parametrize(
    ("name", "command"),
    [("Makefile", "make test"), ("go.mod", "go test ./..."), ("a.py", "python3 -m pytest -q --tb=short")],
)
def test_the_command_comes_from_the_projects_files(tmp_path, monkeypatch, name, command):
    (tmp_path / name).write_text("test:\n")
    monkeypatch.setenv("PATH", str(tmp_path))
    assert skill.run(path=tmp_path).command == command


def test_a_folder_with_no_tests_asks_for_a_command(tmp_path):
    with pytest.raises(ValueError, match="Pass the command"):
        skill.run(path=tmp_path)


def test_a_jest_failure_comes_with_its_cause():
    cause = ["  ● cart › adds", "    Expected: 4", "    Received: 3", "    > 9 |   expect(sum).toBe(4)"]
    noise = ["      10 | })", "      at run (node_modules/jest/run.js:1:1)", "PASS b.test.js", *"abcdef"]
    assert str(skill.Result("jest", 1, "\n\n".join(cause + noise))).splitlines()[1:6] == [*cause, "a"]


def test_the_lock_file_of_a_workspace_decides_the_package_manager(tmp_path, monkeypatch):
    (tmp_path / "pnpm-lock.yaml").touch()
    (tmp_path / "web").mkdir()
    (tmp_path / "web/package.json").touch()
    monkeypatch.setenv("PATH", str(tmp_path))
    assert skill.run(path=tmp_path / "web").command == "pnpm test"
