import pytest
from hypothesis import given
from hypothesis import strategies as st
from ruamel.yaml import YAML

from harness.base.errors import UsageError
from harness.entries.frontmatter import read_entry
from harness.entries.splice import new_entry, splice

PATH = "memories/m.md"
ODD = "---\n# ours\nname:   m\ndescription: Old  # why\n\n# about v\nv: 3.10\ntags: [a,b]\n---\nText.\n"
FILES = [
    ODD,
    "\ufeff" + ODD.replace("\n", "\r\n"),
    "No header.\n",
    "---\ndescription: If: broken\nuser: hi\nv: [a] b\n---\n",
    "---\ndescription: >\n  Folded\n\n  # text\nextra:\n    a: 1\n---",
    "---\n{description: In braces, v: 1}\n---\nText.\n",
    "---\ndescription: &d Shared\nv: *d\n---\nText.\n",
]
texts = st.text(st.sampled_from("ab1 \n\t:#-'\"\\[{*&|é배\x85\u2028😀"), max_size=20) | st.sampled_from(
    ["no", "null", "1.10", "---", "a\n---\nb\n", "2030-01-01", "ab\n\n  cd\n"]
)
values = st.recursive(
    texts | st.booleans() | st.integers(-9, 9),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["a", "b c", "1"]), inner),
    max_leaves=5,
)
changes = st.dictionaries(st.sampled_from(["description", "v", "extra"]), st.none() | values)


def read(data):
    entry, problems = read_entry("memory", PATH, data)
    assert entry, problems
    return entry


@given(st.sampled_from(FILES), changes, changes, texts)
def test_what_is_spliced_reads_back_and_all_else_is_kept(text, first, second, body):
    data, body = text.encode(), f"{body}.\n"
    for fields in (first, second):
        expected = {k: v for k, v in (read(data).front_matter | fields).items() if v is not None}
        data = splice(data, PATH, body=body, fields=fields)
        assert (read(data).front_matter, read(data).body) == (expected, body)
        assert splice(data, PATH, body=body, fields=fields) == data


@given(texts, values)
def test_a_new_entry_is_strict_yaml(description, value):
    data = new_entry("memory", "m", f"d{description}d", "Text.", {"extra": value})
    header = {"name": "m", "description": f"d{description}d", "extra": value}
    assert YAML(typ="safe").load(data.decode().split("---")[1]) == header == read(data).front_matter


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_only_the_changed_bytes_change(encoding, newline):
    def saved(text):
        return text.replace("\n", newline).encode(encoding)

    assert splice(saved(ODD), PATH, fields={"description": "New"}) == saved(ODD.replace("Old", "New"))
    assert splice(saved(ODD), PATH, body="A\nB") == saved(ODD.replace("Text.", "A\nB"))
    assert splice(saved(ODD), PATH, fields={"v": None}) == saved(ODD.replace("v: 3.10\n", ""))


def test_a_key_in_another_letter_case_is_replaced_where_it_stands():
    old = ODD.replace("description", "Description")
    assert splice(old.encode(), PATH, fields={"description": "New"}) == old.replace("Old", "New").encode()


def test_a_skill_keeps_our_keys_under_metadata_as_strings():
    data = new_entry("skill", "s", "Does", "Text.", {"locked": True, "repos": ["a/b", "c"]})
    assert b'metadata:\n  locked: "true"\n  repos: a/b, c\n---' in data
    old = b"---\nname: s\nmetadata:\n    version: 1.10\n---\n"
    new = splice(old, "skills/s/SKILL.md", fields={"repos": ["c"]})
    assert new == old.replace(b"1.10\n", b"1.10\n    repos: c\n")
    assert splice(new, "skills/s/SKILL.md", fields={"repos": None}) == old


def test_the_body_of_a_yaml_agent_is_its_prompt():
    assert splice(b"prompt: Old\nv: 1\n", "agents/a.yaml", body="New") == b"prompt: |\n  New\nv: 1\n"


def test_an_unreadable_file_is_not_overwritten():
    with pytest.raises(UsageError, match="never closed"):
        splice(b"---\na: b\n", PATH, body="New")


@pytest.mark.parametrize(
    "name", ["", "..", "a..b", "a/b", "-a", ".a", "a b", "a\n", "x" * 65, "NUL", "\ud800"]
)
def test_unsafe_names_are_refused(name):
    with pytest.raises(UsageError):
        new_entry("memory", name, "Does", "Text.")


@pytest.mark.parametrize("name", ["회의-기록", "résumé", "import"])
def test_names_in_any_language_work(name):
    assert f"name: {name}\n".encode() in new_entry("skill", name, "Does", "Text.", {})
