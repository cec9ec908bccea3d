import codecs
import os
import py_compile

import pytest

from harness import HarnessError
from harness.kernel.interface import Bindings, ContextFiles
from harness.proof.replay.comparing import masked

TEXT = "café, 10 €\nsecond line\n"
SAVED = {
    "plain": TEXT.encode(),
    "bom": TEXT.encode("utf-8-sig"),
    "crlf": TEXT.replace("\n", "\r\n").encode(),
    "utf16": TEXT.replace("\n", "\r\n").encode("utf-16"),
    "utf16be": codecs.BOM_UTF16_BE + TEXT.encode("utf-16-be"),
    "windows": TEXT.encode("cp1252"),
}


def test_a_text_context_is_a_string_and_none_without_one(rig, tmp_path):
    assert rig.out("context is None") == "True"
    (tmp_path / "input").write_text(TEXT)
    rig.fresh(context=ContextFiles("text", {"input": str(rig.template.share(tmp_path / "input"))}))
    assert rig.run("finish([type(context).__name__, context])").answer == ["str", TEXT]
    with pytest.raises(HarnessError, match=r"context could not be loaded.*gone"):
        rig.fresh(context=ContextFiles("text", {"input": str(rig.folder / "gone")}))


def test_context_files_read_alike_however_they_were_saved(rig):
    saved = SAVED | {"unmarked": TEXT.encode("utf-16-le"), "empty": b""}
    for name, data in saved.items():
        (rig.folder / name).write_bytes(data)
    rig.fresh(context=ContextFiles("files", {name: str(rig.folder / name) for name in saved}))
    assert rig.run("finish(context)").answer == dict.fromkeys(saved, TEXT) | {"empty": ""}


def test_a_value_travels_to_another_kernel(rig, tmp_path):
    save = (
        "from _harness_kernel.snapshots import save_value\nk = 3\nfinish(save_value({'f': lambda x: x * k}))"
    )
    name = rig.run(save).answer
    assert rig.fresh().run(save).answer == name
    assert "file object" in rig.error("save_value([open('f', 'w')])")
    rig.template.take(name, tmp_path / "value")
    rig.fresh(context=ContextFiles("value", {"": str(rig.template.share(tmp_path / "value"))}))
    assert rig.out("context['f'](2)") == "6"


def test_finish_stops_the_cell_and_converts_its_value(rig):
    result = rig.run("""
import dataclasses, pathlib, numpy
@dataclasses.dataclass
class Row:
    n: object
try:
    finish([Row(numpy.int64(1)), {2, 1}, pathlib.Path('a'), {numpy.int8(1): numpy.ones(1)}])
except Exception:
    print('swallowed')
print('after')""")
    assert (result.status, result.finished, result.output) == ("ok", True, "")
    assert result.answer == [{"n": 1}, [1, 2], "a", {"1": [1.0]}]
    assert rig.run("finish(None)").finished
    assert not rig.run("1").finished


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ("{'a': [len]}", "value['a'][0]"),
        ("float('nan')", "is nan"),
        ("'x' * 5_000_000", "4 MB"),
        ("{(1,): 2}", "key"),
    ],
)
def test_finish_refuses_what_json_cannot_hold(rig, value, cause):
    result = rig.run(f"finish({value})")
    assert not result.finished
    assert cause in result.output


def test_a_rebound_name_gets_a_hint_and_can_be_had_back(rig):
    assert (
        rig.out("finish = 3") == "[hint: `finish` now hides the runner's own. `del finish` brings that back.]"
    )
    assert rig.out("finish") == "3"
    assert rig.run("del finish\nfinish(1)").answer == 1


@pytest.mark.parametrize("name", SAVED)
def test_edit_keeps_encoding_line_ends_and_mode(rig, name):
    path = rig.folder / "file"
    path.write_bytes(SAVED[name])
    path.chmod(0o751)
    assert "+third line" in rig.out(r"edit('file', '€\nsecond', '€\nnew\nthird')")
    assert path.read_bytes() != SAVED[name]
    rig.out(r"edit('file', 'new\nthird', 'second')")
    assert path.read_bytes() == SAVED[name]
    assert path.stat().st_mode & 0o777 == 0o751


def test_a_quick_edit_of_the_same_size_is_not_hidden_by_old_bytecode(rig):
    (source := rig.folder / "quick.py").write_text("N = 1\n")
    py_compile.compile(source, invalidation_mode=py_compile.PycInvalidationMode.TIMESTAMP)
    written = source.stat().st_mtime
    rig.out("edit('quick.py', '1', '2')")
    os.utime(source, (written, written))
    assert rig.out("import quick; print(quick.N)") == "2"


def test_edit_explains_a_miss_and_changes_nothing(rig):
    (rig.folder / "f").write_text("a = 1\n\tvalue = 2\na = 1\n")
    assert "lines 1, 3" in rig.error("edit('f', 'a = 1', 'b')")
    assert "starts at line 2" in rig.error("edit('f', '    value = 2', 'b')")
    assert (rig.folder / "f").read_text() == "a = 1\n\tvalue = 2\na = 1\n"


def test_skills_are_imported_on_use_and_again_when_they_change(rig):
    def bind(version, code):
        folder = rig.folder / version
        folder.mkdir()
        (folder / "SKILL.md").write_text(f"Counts, {version}.")
        if code:
            (folder / "skill.py").write_text(code)
        rig.wait(rig.kernel.bind(Bindings({"count-rows": (str(folder), "Counts")})))
        return folder

    first = bind("one", "print('imported')\ndef total(n):\n    'Adds up.'\n    return 1")
    assert rig.out("skills.count_rows.path.name") == "'one'"
    assert rig.out("skills.count_rows.total(0), skills['count-rows'].total(0)") == "imported\n(1, 1)"
    assert rig.out("help(skills.count_rows)") == "Counts, one.\n\nskills.count_rows.total(n)\n    Adds up."
    assert "Try: count-rows" in rig.error("skills.count")
    assert "It has total" in rig.error("skills.count_rows.sum")
    assert sorted(path.name for path in first.iterdir()) == ["SKILL.md", "skill.py"]
    bind("two", "def total(n): return 2")
    assert rig.out("skills.count_rows.total(0)") == "2"
    bind("three", None)
    assert rig.out("skills.count_rows") == "Counts, three."


def test_replay_takes_help_for_the_same_although_its_module_has_moved(rig):
    released = "Help on Rlm in module _harness_kernel.names.family object:"
    assert masked(rig.out("help(rlm)").splitlines()[0]) == masked(released)


def test_read_shows_numbered_lines_wherever_it_stands_and_only_once(rig):
    (rig.folder / "f").write_bytes("가\r\nb\x0cb\r\nc".encode("utf-16"))
    assert rig.out("for n in (1, 3): read('f', start=n, end=n)") == "1\t가\n[f has 3 lines.]\n3\tc"
    assert rig.out("print(read('f', start=3))") == rig.out("read('f', 3, 99)") == "3\tc"
    assert rig.out("kept = read('f')") == ""
    assert "ends at line 3" in rig.error("read('f', start=4)")


def test_read_stops_at_a_whole_line_before_output_would_be_cut(rig):
    (rig.folder / "f").write_text("a line of some length\n" * 400)
    *rows, note = rig.fresh(output_limit=2000).out("read('f')").splitlines()
    assert rows == [f"{number}\ta line of some length" for number in range(1, len(rows) + 1)]
    assert note == f"[f has 400 lines. Go on with read('f', start={len(rows) + 1}).]"
    assert "[… cut" not in rig.out("read('f', end=50); read('f'); read('f')")


@pytest.mark.parametrize(
    "saved",
    [lambda text: text.encode() + b"\xff\n", lambda text: text.encode("utf-16-le")],
    ids=["a stray byte", "UTF-16 with no mark"],
)
def test_edit_takes_a_file_for_what_read_takes_it(rig, saved):
    (rig.folder / "menu").write_bytes(saved(TEXT))
    rig.out("edit('menu', 'second', 'deuxième')")
    assert (rig.folder / "menu").read_bytes() == saved(TEXT.replace("second", "deuxième"))


def test_edit_names_the_damage_in_a_wide_file_and_leaves_it_alone(rig):
    (rig.folder / "menu").write_bytes(damaged := TEXT.encode("utf-16") + b"\x80")
    assert "'utf-16-le' codec can't decode" in rig.error("edit('menu', 'second', 'third')")
    assert (rig.folder / "menu").read_bytes() == damaged
