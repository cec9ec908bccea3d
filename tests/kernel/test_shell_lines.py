import pytest

LOOP = "for f in *.tmp; do rm -f $f; done"
WAYS = [
    "!{}",
    "!!{}",
    "x = !{}",
    "%sx {}",
    "x = %sx {}",
    "%system {}",
    "%sc x={}",
    "%%sx\n{}",
    "%%system\n{}",
    "%%!\n{}",
    "%%bash\n{}",
    "%%sh\n{}",
    "%%script bash -c '{}'\n\n#",
    "%alias tidy {}\n%tidy",
    "%ls . ; {}",
    "%time !{}",
    "%%capture\n!{}",
    "def tidy(f):\n    !{}\ntidy('keep.txt')",
    "get_ipython().system_raw('{}')",
]


def test_no_way_to_a_shell_fills_in_a_python_variable(rig):
    rig.out("import os\nf = 'keep.txt'")
    left = {}
    for way in WAYS:
        rig.out("for name in (f, 'a.tmp'): open(name, 'w').close()")
        rig.run(way.format(LOOP))
        left[way] = rig.run("finish([name for name in (f, 'a.tmp') if os.path.exists(name)])").answer
    assert left == {way: ["keep.txt"] for way in WAYS}


@pytest.mark.parametrize(
    ("code", "printed"),
    [
        ("!echo {word} {1+1} {{a}} '$word' '$$'", "{word} {1+1} {{a}} $word $$"),
        ("%%bash -- {word}\necho $1", "{word}"),
        ("%%bash\ncat <<E | tr ' ' _\na\n  \nb\nE", "a\n__\nb"),
        ("print(repr('''a\n  \nb'''))", r"'a\n  \nb'"),
    ],
)
def test_text_arrives_as_written(rig, code, printed):
    rig.out("word = 'hi'")
    assert rig.out(code) == printed


def test_pasted_code_is_still_tidied(rig):
    assert rig.out("\n    a = 1\n    print(a)") == "1"
    assert rig.out(">>> print(2)") == "2"


def test_a_magic_that_reaches_no_shell_still_takes_python_values(rig):
    rig.out("name = 'note.txt'")
    rig.out("%%writefile {name}\nText")
    assert rig.out("!cat note.txt") == "Text"


def test_a_magic_in_a_function_sees_its_local_variables(rig):
    assert rig.out("def f(local):\n    %env SEEN={local}\nf('here')") == "env: SEEN=here"
    assert rig.out("def g(local):\n    %time print(local)\ng('here')").startswith("here\n")


def test_a_path_that_would_lose_its_python_part_is_refused(rig):
    rig.out("folder = 'build'\n!touch kept")
    assert "was not run" in rig.error("!rm -f ./$folder/kept")
    assert rig.out("!ls kept") == "kept"


def test_a_command_that_fails_on_a_python_name_says_how_to_pass_it(rig):
    assert "os.environ['path']" in rig.out("path = 'a.txt'\n!cat {path}")
