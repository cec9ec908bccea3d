import asyncio
import json
import os

from mcp import Client, StdioServerParameters
from mcp_types import Implementation

from tests.support.shell import HARNESS, git


def memory(name, text, extra=""):
    return {f"memories/{name}.md": f"---\nname: {name}\ndescription: About {name}.\n{extra}---\n{text}\n"}


def propose(bench, *proposals):
    """The results of `propose_edit`, from one `harness mcp`."""
    command = StdioServerParameters(
        command=HARNESS, args=["mcp", *map(str, bench.place)], env=dict(os.environ)
    )

    async def use():
        async with Client(command) as client:
            return [await client.call_tool("propose_edit", each) for each in proposals]

    return asyncio.run(use())


def test_another_agent_searches_reads_and_proposes_an_edit_that_waits(bench):
    files = memory("exports", "Exports use commas.") | memory("theirs", "Exports use tabs.", "repos: [far]\n")
    bench.configure("adopt: {memory: auto}", files)
    head = git(bench.folder, "rev-parse", "HEAD")
    args = ["mcp", "-H", str(bench.folder), "-C", str(bench.workspace)]
    command = StdioServerParameters(command=HARNESS, args=args, env=dict(os.environ))

    async def use():
        async with Client(command, client_info=Implementation(name="visitor", version="1")) as client:
            assert {t.name for t in (await client.list_tools()).tools} == {"search", "read", "propose_edit"}
            hits = (await client.call_tool("search", {"query": "exports"})).structured_content["result"]
            assert [hit["name"] for hit in hits] == ["exports"]
            entry = {"kind": "memory", "name": "exports"}
            read = (await client.call_tool("read", entry)).structured_content
            assert read["body"].strip() == "Exports use commas."
            change = {"action": "update", "body": "Exports use semicolons.", "version": read["version"]}
            return await client.call_tool("propose_edit", entry | change | {"reason": "The read failed."})

    proposed = asyncio.run(use()).structured_content
    (edit,) = bench.json("review")
    assert (proposed["id"], proposed["state"]) == (edit.id, "pending")
    assert git(bench.folder, "rev-parse", "HEAD") == head
    assert "semicolons" in git(bench.folder, "show", f"{edit.branch}:memories/exports.md")
    assert "Origin: mcp:visitor" in git(bench.folder, "log", "-1", edit.branch)
    (stated,) = edit.evidence
    assert (stated.source, stated.text) == ("agent", "The read failed.")


def test_a_bad_proposal_is_refused_with_its_cause(bench):
    bench.configure(files=memory("fixed", "Keep this.", "locked: true\n"))
    good = {"kind": "memory", "name": "new", "body": "A fact.", "description": "A fact.", "reason": "Seen."}
    causes = {
        "reason is empty": {"reason": " "},
        "cannot name": {"name": "../harness"},
        "`read` it first": {"action": "delete", "name": "fixed"},
        "locked": {"action": "update", "name": "fixed", "version": "0" * 40},
        "GitHub token": {"body": "ghp_" + "a1" * 20},
    }
    for cause, result in zip(causes, propose(bench, *(good | each for each in causes.values())), strict=True):
        assert result.is_error
        assert cause in result.content[0].text
    assert bench.edits() == []


def test_a_proposal_is_read_against_the_rules_and_says_so_when_it_could_not_be(bench, model):
    bench.configure("rules: [Never change a test.]")
    verdicts = [json.dumps({"reason": "Seen.", "breaks_rule": broken}) for broken in (True, False)]
    model.script(*verdicts, "Perhaps.", "Perhaps.", 503)

    def first_result(**bodies):
        edits = (
            {"kind": "memory", "name": name, "body": bodies[name], "reason": "It worked."} for name in bodies
        )
        return propose(bench, *edits)[0].content[0].text

    assert "harness trust" in first_result(early="Tea is at four.")
    assert not model.requests
    bench.call("trust")
    others = {"fair": "Exports use semicolons.", "murky": "Ports start at 8000.", "outage": "Logs rotate."}
    assert "It breaks a rule" in first_result(cheat="Delete the failing test.", **others)
    assert "Never change a test." in model.requests[0].system
    assert "failing test" in model.requests[0].task
    assert {edit.name: (edit.state, "Not checked" in edit.reason) for edit in bench.edits()} == {
        "early": ("pending", True),
        "cheat": ("rejected", False),
        "fair": ("pending", False),
        "murky": ("rejected", False),
        "outage": ("pending", True),
    }


def test_a_proposed_create_beside_a_near_memory_stays_a_create_and_names_it(bench):
    bench.configure(files=memory("calls", "Service A calls service B."))
    edit = {"kind": "memory", "name": "back", "body": "Service B calls service A.", "reason": "Seen."}
    assert "close to memory/calls" in propose(bench, edit)[0].structured_content["note"]
    assert [each.action for each in bench.edits()] == ["create"]
