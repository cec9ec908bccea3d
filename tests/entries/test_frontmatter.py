import pytest

from harness.entries.frontmatter import read_entry


def read(text, path="memories/m.md"):
    return read_entry(KINDS[path.partition("/")[0]], path, text if isinstance(text, bytes) else text.encode())


KINDS = {"memories": "memory", "agents": "agent", "prompts": "prompt", "skills": "skill"}


@pytest.mark.parametrize(
    ("folder", "header", "key", "value"),
    [
        ("agents", "description: Call it if: tests fail", "description", "Call it if: tests fail"),
        ("agents", "description: Try: x\nuser: go\nmodel: m", "description", "Try: x\nuser: go"),
        ("agents", "description: Try: x\nuser: go\nmodel: m", "model", "m"),
        ("agents", "description: Closes #12 for good", "description", "Closes #12 for good"),
        ("agents", "description: Short  # for now", "description", "Short"),
        ("agents", "description: 2.50", "description", "2.50"),
        ("agents", "description: [draft] Sorts", "description", "[draft] Sorts"),
        ("agents", "Description: 2.50", "description", "2.50"),
        ("agents", "DESCRIPTION: Try: x\nuser: go", "description", "Try: x\nuser: go"),
        ("agents", "Limits: {Turns: 4}", "limits", {"turns": 4}),
        (
            "memories",
            "a: [007, .inf, 2031-02-03, !x y]",
            "front_matter",
            {"a": ["007", ".inf", "2031-02-03", "y"]},
        ),
        ("agents", "skills: one, two", "skills", ("one", "two")),
        ("agents", "skills: []", "skills", ()),
        ("agents", "sandbox: off", "sandbox", "off"),
        ("agents", "limits: {turns: 4}", "limits", {"turns": 4}),
        ("agents", "output: {type: object}", "output", {"type": "object"}),
        ("prompts", "globs: *.{c,h}, lib/**", "globs", ("*.{c,h}", "lib/**")),
        ("memories", "tags:\n\t- no\n\t- 1.10", "tags", ("no", "1.10")),
        ("memories", "pinned: Yes", "pinned", True),
        ("memories", "pinned:\xa0true", "pinned", True),
        ("memories", "expires: 2031/2/3", "expires", "2031-02-03"),
        ("memories", "owner: [a] b", "front_matter", {"owner": "[a] b"}),
    ],
)
def test_a_header_reads_as_it_was_meant(folder, header, key, value):
    entry, problems = read(f"---\n{header}\n---\nText.\n", f"{folder}/m.md")
    assert getattr(entry, key) == value
    assert problems == []


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_how_a_file_was_saved_makes_no_difference(encoding, newline):
    text = "\n--- \ndescription: Café \npinned: true\n---\t\n{{ a }}\n---\nb\n"
    entry, _ = read(text.replace("\n", newline).encode(encoding))
    assert (entry.description, entry.pinned, entry.body) == ("Café", True, "{{ a }}\n---\nb\n")


def test_a_file_with_no_header_is_described_by_its_first_line():
    assert read("## Releases\n\nOn Mondays.\n")[0].description == "Releases"


def test_an_agent_may_be_yaml():
    entry, _ = read("description: Sorts\nprompt: |\n  Sort it.\n", "agents/sorter.yaml")
    assert (entry.name, entry.body) == ("sorter", "Sort it.\n")


def test_a_skill_is_named_by_its_folder_and_keeps_our_keys_under_metadata():
    text = '---\nname: My Tool\nmetadata:\n  locked: "true"\n  repos: a/b, c\n---\n'
    entry, [warning] = read(text, "skills/tool/skill.md")
    assert (entry.name, entry.locked, entry.repos) == ("tool", True, ("a/b", "c"))
    assert (warning.severity, warning.line) == ("warning", 2)


def test_a_misspelt_key_gets_a_suggestion():
    assert "`pinned`" in read("---\npined: true\n---\nx")[1][0].fix


LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("---\nname: m\n", "line 1: The front matter that opens here is never closed"),
        ("a\n<<<<<<< ours\nb\n=======\nc\n>>>>>>> theirs\n", "line 2: The file has merge conflict"),
        ("---\nname: m\nexpires: 01/02/2031\n---\n", "line 3: `expires` is 01/02/2031"),
        ("---\nlocked: perhaps\n---\n", "true or false"),
        (b"a\ncaf\xe9", "line 2: The text is not UTF-8"),
        ("x" * 1_100_000, "1 MB"),
        (f"---\na: {'[' * 100_000}\n---\n", "50 deep"),
        (f"---\n{LAUGHS}---\n", "aliases"),
        ("---\na: &a [*a]\n---\n", "50 deep"),
        (f"---\na: [{'b,' * 400_000}]\n---\n", "50,000 values"),
    ],
    ids=range(10),
)
def test_an_unreadable_file_is_refused_with_its_cause(text, said):
    entry, [problem] = read(text)
    assert entry is None
    assert said in str(problem)
    assert problem.fix


def test_conflict_markers_may_be_quoted_in_a_code_block():
    assert read("Markers:\n```\n<<<<<<< a\n=======\n>>>>>>> b\n```\n")[0]


def test_a_no_break_space_that_breaks_yaml_is_named():
    [problem] = read_entry("agent", "agents/a.yaml", "name: a\nsandbox:\xa0off\nprompt: Go.\n".encode())[1]
    assert problem.line == 2
    assert "no-break space" in problem.cause
