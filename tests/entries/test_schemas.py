import json
from importlib.resources import files
from pathlib import Path

import pytest

from tests.support.shell import call, commit, harness

RELEASED = [json.loads(row) for row in (Path(__file__).parents[1] / "fixtures/schemas-1.jsonl").open()]
LIMITS = {
    "minimum": max,
    "minItems": max,
    "minProperties": max,
    "maximum": min,
    "maxItems": min,
    "maxLength": min,
}
EXACT = ("const", "pattern", "dependentRequired")
NAMES = {str: "string", int: "integer", bool: "boolean", type(None): "null"}


def forms(schema, top):
    """The schema as alternatives that each have one type, and at most one value."""
    schema = dict(schema)
    if reference := schema.pop("$ref", None):
        return forms(top["$defs"][reference.rpartition("/")[2]] | schema, top)
    if choices := schema.pop("anyOf", None):
        alone = [form for choice in choices for form in forms(choice, top)]
        return [
            schema | form | {"required": [*schema.get("required", ()), *form.get("required", ())]}
            for form in alone
        ]
    if values := schema.pop("enum", None) or ([schema["const"]] if "const" in schema else None):
        return [schema | {"const": value, "type": NAMES[type(value)]} for value in values]
    types = schema.get("type")
    return [schema | {"type": each} for each in types] if isinstance(types, list) else [schema]


def narrowed(old, new, tops, where=""):
    """The places where `new` may refuse a value that `old` accepted, apart from new keys."""
    if old is False or new is True:
        return []
    if new is False:
        return [where]
    found = []
    for before in forms({} if old is True else old, tops[0]):
        found += min((compared(before, after, tops, where) for after in forms(new, tops[1])), key=len)
    return found


def compared(old, new, tops, where):
    if (
        "type" in new
        and new["type"] != old.get("type")
        and (old.get("type"), new["type"]) != ("integer", "number")
    ):
        return [f"{where}: {old.get('type')}"] * 100
    found = [key for key in EXACT if key in new and new[key] != old.get(key)]
    found += [
        k for k, pick in LIMITS.items() if k in new and (k not in old or pick(old[k], new[k]) != old[k])
    ]
    found += [f"requires {key}" for key in new.get("required", ()) if key not in old.get("required", ())]
    found = [f"{where}: {each}" for each in found]
    others = new.get("additionalProperties", True)
    for key, schema in old.get("properties", {}).items():
        found += narrowed(schema, new.get("properties", {}).get(key, others), tops, f"{where}.{key}")
    found += narrowed(old.get("additionalProperties", True), others, tops, f"{where}.*")
    found += narrowed(old.get("propertyNames", True), new.get("propertyNames", True), tops, f"{where} keys")
    if old.get("type") == "array":
        for number in range(old.get("maxItems", 1)):
            before, after = (
                [*s.get("prefixItems", ()), *[s.get("items", True)] * 9][number] for s in (old, new)
            )
            found += narrowed(before, after, tops, f"{where}[{number}]")
    cases = {json.dumps(case["if"]): case["then"] for case in new.get("allOf", ())}
    for case in old.get("allOf", ()):
        found += narrowed(case["then"], cases.get(json.dumps(case["if"]), True), tops, case["then"]["$ref"])
    return found


@pytest.mark.parametrize("released", RELEASED, ids=lambda released: released["name"])
def test_a_schema_accepts_all_that_its_released_version_did(released):
    old, new = released["schema"], json.loads((files("harness") / "schemas" / released["name"]).read_text())
    assert sorted(set(narrowed(old, new, (old, new)))) == []


def problems_in(folder, given):
    commit(folder, {"harness.yaml": "", **given})
    return call("check", "-H", folder, "--json", expect=None).json.problems


@pytest.mark.parametrize(
    ("path", "text", "said"),
    [
        ("harness.yaml", "format: 1\nSign: yes", "line 2: `sign` is yes, which is not true or false."),
        (
            "harness.yaml",
            "models:\n  a:\n    name: 1.10",
            "line 3: `models.a.name` is 1.10, which is not text.",
        ),
        ("skills/s/SKILL.md", "---\nname: s\n---\nDo.", "The file has no `description`. Add it."),
        (
            "skills/s/SKILL.md",
            f"---\nname: s\ndescription: {'a' * 1025}\n---\n",
            "line 3: `description` has 1,025",
        ),
        ("skills/s/SKILL.md", "---\nname: s\ndescription: d\nlicense: [a]\n---\n", "line 4: `license` is"),
    ],
    ids=range(5),
)
def test_a_misfit_is_a_warning_with_its_line_and_cause(tmp_path, path, text, said):
    [problem] = problems_in(tmp_path / "h", {path: text})
    assert (problem.path, problem.severity) == (path, "warning")
    assert said in f"line {problem.line}: {problem.cause} {problem.fix}"


@pytest.mark.parametrize(
    "given",
    [
        {"memories/m.md": "---\ndescription: 2.5\npinned: Yes\ntags: [1]\nexpires: 2031/2/3\nrepos:\n---\n"},
        {"harness.yaml": "limits:\nsandbox: off\nmcp: {a: {command: b, args: [-p, 80], env: {PORT: 80}}}"},
    ],
    ids=["a lenient header", "short forms"],
)
def test_the_schemas_add_no_noise(tmp_path, given):
    assert problems_in(tmp_path / "h", given) == []


def test_an_error_is_not_reported_again_by_a_schema(tmp_path):
    assert len(problems_in(tmp_path / "h", {"harness.yaml": "limits: {cost: lots}"})) == 1


def test_check_validates_the_settings_and_the_cases(tmp_path):
    case = "task: 7\ncheck: {contains: 7}"
    commit(tmp_path / "h", {"harness.yaml": "sign: yes", "evals/sum.yaml": case})
    problems = harness("check", "-H", tmp_path / "h", "--json").json["problems"]
    assert [(each["path"], each["line"]) for each in problems] == [("harness.yaml", 1), ("evals/sum.yaml", 1)]
