"""Answering approvals in the page."""

import json
import sys

from playwright.sync_api import expect

from harness.service import operations as ops
from tests.page.conftest import button, no_time_passing, until
from tests.support import mcp_server
from tests.support.scripted import code


def asks(command):
    return f"request_approval({command!r}, 'It needs the network.')"


def test_no_grant_slides_under_the_pointer_and_a_new_one_waits_until_it_is_seen(bench, model, page, url):
    both = f"await asyncio.gather({asks('true')}, {asks('touch unread')}, return_exceptions=True)"
    model.script(
        code(f"import asyncio; {both}", f"await {asks('echo late' + chr(0x200B) + '; exit 7')}"), "Done."
    )
    page.goto(f"{url}#/approvals")
    expect(page.locator(".empty")).to_be_visible()
    with no_time_passing(page):
        run = bench.start(approvals="wait")
        expect(page.locator(".approval")).to_have_count(2)
        button(page, "Grant").first.click(force=True)
    button(page, "Grant").first.hover()
    expect(button(page, "Grant").first).to_be_enabled()
    first, _ = bench.events(run, "approval_asked")
    bench.client.call(ops.Decide(run, first.id, granted=False))
    expect(page.locator(".approval").first).to_contain_text("It is no longer waiting.")
    expect(button(page, "Grant")).to_be_enabled()
    page.mouse.down(), page.mouse.up()
    assert page.posts == []

    button(page, "Deny…").click()
    page.keyboard.type("Use the mirror.\n")
    expect(page.locator(".approval pre").last).to_have_text("echo late\\u200b; exit 7")
    assert bench.events(run, "approval_decided")[1].note == "Use the mirror."
    button(page, "Grant").click()
    page.goto(f"{url}#/runs/{run}")
    expect(page.locator(".row.bad .label").last).to_have_text("Approved command: exit code 7")
    assert not (bench.workspace / "unread").exists()


def test_a_card_says_what_it_allows_and_who_asks_also_for_an_mcp_tool(bench, model, page, url, tmp_path):
    server = {
        "command": sys.executable,
        "args": [mcp_server.__file__, str(tmp_path / "started")],
        "default": "ask",
    }
    bench.configure(f"mcp: {json.dumps({'shop': server})}")
    child = code("print(await mcp.shop.count_up(41))", "await request_sandbox('network', 'Rates.')")
    model.script(code("await (await rlm('Fetch the rates.', name='scout')).result()"), child, "Got.", "Done.")
    run = bench.start("Price the order.", approvals="wait")
    page.goto(f"{url}#/runs/{run}")
    page.get_by_role("link", name="See the approval").click()
    expect(page.locator(".approval pre")).to_have_text('mcp.shop.count-up({"from": 41})')
    button(page, "Grant").click()
    card = page.locator(".approval").nth(1)
    expect(card).to_contain_text("can reach the whole internet")
    expect(card.get_by_role("link")).to_have_text(["scout: Fetch the rates.", "Price the order."])
    button(page, "Always grant").click()
    expect(card.get_by_role("status")).to_contain_text("Granted for always")
    until(page, lambda: len(model.requests) == 4)
    assert "42" in model.requests[2].last
    assert [grant.profile for grant in bench.json("approve", "--grants")] == ["network"]
