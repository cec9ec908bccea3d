import os
import sys
from pathlib import Path

import pytest

from harness import HarnessError
from harness.kernel.interface import Bindings, ContextFiles


@pytest.fixture
def park(rig, tmp_path):
    def park(bindings=None, **setup):
        saved = rig.wait(rig.kernel.snapshot(tmp_path / "snapshot"))
        rig.fresh(**setup).wait(rig.kernel.bind(bindings or Bindings()))
        return saved, rig.wait(rig.kernel.restore(tmp_path / "snapshot"))

    return park


def test_definitions_come_back_and_see_the_live_namespace(rig, park):
    (rig.folder / "local.py").write_text("VALUE = 5")
    rig.out("""
import dataclasses, local, xml.dom.minidom
@dataclasses.dataclass
class Point:
    x: int
    def scaled(self): return self.x * factor
def scale(n): return n * factor
factor, point, rows = 2, Point(3), [1]
index = {'rows': rows}""")
    saved, restored = park()
    assert saved == restored
    assert not saved.lost
    assert "finish" not in saved.names
    rig.out("factor = 10; rows.append(2)")
    assert (
        rig.out("scale(1), point.scaled(), isinstance(point, Point), index")
        == "(10, 30, True, {'rows': [1, 2]})"
    )
    assert rig.out("local.VALUE, xml.dom.minidom.__name__") == "(5, 'xml.dom.minidom')"
    assert rig.out("dataclasses.asdict(point)") == "{'x': 3}"
    assert "return n * factor" in rig.error("scale(None)")


def test_open_files_are_skipped_and_named_even_when_nested(rig, park):
    rig.out("""
file = open('work', 'w'); file.write('precious'); file.flush()
nested = {'a': [file]}
closure = (lambda f: lambda: f)(file)
with open('work', 'a') as closed: pass
kept = 1""")
    _, restored = park()
    assert restored.names == ("kept",)
    assert set(restored.lost) == {"file", "nested", "closure", "closed"}
    assert (rig.folder / "work").read_text() == "precious"


def test_folder_environment_and_random_state_come_back(rig, park):
    start = "import os, random, numpy\ndef draw(): return random.random(), numpy.random.rand()\ndraw();"
    rig.out(start)
    second = rig.out("draw()")
    rig.fresh().out(start + "os.mkdir('deeper'); os.chdir('deeper'); os.environ['MARK'] = 'x'")
    park()
    assert rig.out("draw()") == second
    assert rig.out("os.path.basename(os.getcwd()), os.environ['MARK']") == "('deeper', 'x')"


def test_only_a_changed_context_is_stored(rig, park, tmp_path):
    (rig.folder / "input").write_text("x" * 1_000_000)
    context = ContextFiles("text", {"input": str(rig.folder / "input")})
    rig.fresh(context=context).out("alias = {'text': context}")
    park(context=context)
    assert (tmp_path / "snapshot").stat().st_size < 20_000
    assert rig.out("alias['text'] is context") == "True"
    rig.out("context = 'mine'")
    park(context=context)
    assert rig.out("context") == "'mine'"


def test_one_variable_can_fail_alone(rig, park):
    (rig.folder / "gone.py").write_text("class Thing: pass")
    rig.out("""
import _harness_kernel.snapshots as snapshots; snapshots.VARIABLE_LIMIT = 2**20
from gone import Thing
big, running, kept = bytes(2**21), (n for n in [1]), 1""")
    (rig.folder / "gone.py").unlink()
    _, restored = park()
    assert set(restored.lost) == {"big", "running", "Thing"}
    assert "larger than" in restored.lost["big"]
    assert rig.out("kept") == "1"


def test_objects_of_the_runner_and_of_skills_survive(rig, park):
    (rig.folder / "skill.py").write_text("def one(): return 1")
    (rig.folder / "note").write_text("text")
    bindings = Bindings({"s": (str(rig.folder), "")})
    rig.wait(rig.kernel.bind(bindings))
    rig.out("""
from _harness_kernel.files import read_text
class Handle:
    def __reduce__(self): return read_text, ('note',)
handle, one, skill = Handle(), skills.s.one, skills.s""")
    assert not park(bindings)[1].lost
    assert rig.out("handle, one(), skill.one()") == "('text', 1, 1)"


RELEASED = Path(__file__).parents[1] / "fixtures" / "parked-1" / "variables"
# Bytecode is kept only for the version of Python that made it.
WITH_CODE = set() if sys.version_info[:2] == (3, 11) else {"start_agent", "show_warning"}
STILL_TRUE = [
    "repr([child, named_child, job]) == '[<subagent first>, <subagent other>, <job j-1>]'",
    "(await child.result())['run'] == 'r-1'",
    "(outcome.exit_code, await tail, await hits) == (0, 'last', [{'index': 1}])",
    "isinstance(server, type(mcp.server))",
    "(repr(tool), str(signature)) == ('<mcp.server.tool>', '(n: int)')",
    "(skill.one(), function()) == (1, 1)",
    "list(files) == ['note']",
    "isinstance(host_error, HostError)",
    "(type(finished).__name__, str(failed)) == ('Finished', '[exit code 3]')",
    "provided[0] is module.rlm is rlm",
    "classes[:14] == [type(each) for each in provided[:14]]",
    "methods[:3] == [rlm.map, agent_message.send, llm.map]",
    "replaced == [asyncio.run, input]",
]


def test_every_kind_of_runner_object_that_the_first_release_parked_comes_back(rig, park):
    (rig.folder / "skill.py").write_text("def one(): return 1")
    bindings = Bindings({"tidy": (str(rig.folder), "")}, {"helper": "Helps."})
    rig.wait(rig.kernel.bind(bindings))
    restored = rig.wait(rig.kernel.restore(RELEASED))
    assert set(restored.lost) == WITH_CODE
    assert park(bindings)[1].names == restored.names
    assert [fact for fact in STILL_TRUE if rig.out(fact) != "True"] == []
    if not WITH_CODE:
        rig.run("await start_agent('task')")
        assert rig.calls[-1][1]["agent"] == "helper"


@pytest.mark.parametrize("content", [b"", b"not a snapshot at all"])
def test_a_damaged_snapshot_is_a_clear_error(rig, tmp_path, content):
    (tmp_path / "snapshot").write_bytes(content)
    with pytest.raises(HarnessError, match="damaged"):
        rig.wait(rig.kernel.restore(tmp_path / "snapshot"))
    assert rig.out("1") == "1"


def test_variables_are_listed_with_rough_sizes(rig):
    rig.out("import os; rows = [str(n) * 1000 for n in range(1000)]")
    [rows] = rig.wait(rig.kernel.variables())
    assert (rows.name, rows.type) == ("rows", "list")
    assert 1_000_000 < rows.size < 4_000_000


def test_only_the_kernel_unpickles(rig, park):
    rig.out("""
class Marking:
    def __reduce__(self):
        return exec, ("import os; os.environ['UNPICKLED'] = 'here'",)
value = Marking()""")
    park()
    assert rig.out("import os; os.environ['UNPICKLED']") == "'here'"
    assert "UNPICKLED" not in os.environ
