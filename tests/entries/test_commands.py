from pathlib import Path

from tests.support.shell import call, write


def test_a_new_harness_compiles_and_is_searched():
    assert call("init", "--json").json["created"]
    write(Path.cwd(), {"memories/tea.md": "Tea is at four."})
    compiled = call("compile", "--agent", "reviewer", "--json").json
    assert "You review" in compiled["system_prompt"]
    assert "Tea is at four." in compiled["system_prompt"]
    assert set(compiled["entries"][0]) == {"kind", "name", "description", "path", "layer"}
    assert "Tea is" not in call("compile", "--at", "HEAD").stdout
    [hit] = call("search", "when is tea", "--limit", "1", "--json").json
    assert (hit["kind"], hit["name"], hit["score"]) == ("memory", "tea", 1)


def test_check_reports_every_problem_at_once(empty):
    files = {"harness.yaml": "prompt: {budget: 5}\nsign: maybe", "prompts/long.md": "word " * 50}
    write(empty.folder, files | {"memories/open.md": "---\n"})
    said = call("check", "-H", empty.folder, expect=1).stdout
    for expected in ("harness.yaml, line 2", "memories/open.md, line 1", "budget of 5", "3 errors"):
        assert expected in said


def test_trust_lists_what_it_grants(empty):
    write(empty.folder, {"harness.yaml": "sandbox: off"})
    assert "run code with no sandbox" in call("trust", "-H", empty.folder).stdout
    assert not call("trust", "--revoke", "-H", empty.folder, "--json").json["trusted"]


def test_compile_prints_the_start_of_a_runs_first_request(bench, model):
    files = {f"memories/a{n}.md": f"Fact {n} is filler. " * 40 for n in range(20)}
    files |= {"memories/p.md": "---\npinned: true\n---\nPINNED", "memories/z.md": "Invoices use RELEVANT."}
    bench.configure(files=files)
    model.script("Done.")
    bench.run("Export the invoice")
    place = ("-H", str(bench.folder), "-C", str(bench.workspace))
    prompt = call("compile", "--task", "Export the invoice", "--json", *place).json["system_prompt"]
    assert "PINNED" in prompt
    assert "RELEVANT" in prompt
    assert "filler" not in prompt
    assert model.requests[0].system.startswith(prompt)
