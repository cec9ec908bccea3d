"""The review page in real Chromium, over real Git and kernels, with a scripted model."""

import asyncio
import contextlib
import os
import shutil
import threading

import pytest
from playwright.sync_api import expect, sync_playwright

from harness.base.conversation import Usage
from harness.cli.steering import Steering
from harness.cli.web.runs import Runs
from harness.cli.web.server import Access, serving
from harness.edits.states import all_edits
from harness.entries.trees import tree_at
from harness.proof import suite
from harness.proof.statistics import CaseSummary, Summary
from harness.runtime import grants
from harness.trajectory import events as ev
from harness.trajectory.log import Log
from tests.support.mcp_server import PIXEL
from tests.support.scripted import code
from tests.support.shell import commit, git, harness, wait_for

MARKUP = "</script><img src=x onerror=\"document.title='ran'\"><b>bold</b>"
PICTURE = f"import base64, IPython.display as d; d.display(d.Image(base64.b64decode({PIXEL!r})))"
expect.set_options(timeout=8_000)


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("there is no `chromium` on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-quic"])


@pytest.fixture
def page(browser):
    """No script may fail, and the page may do nothing that its own policy forbids."""
    page, faults = browser.new_page(), []
    page.set_default_timeout(8000)
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda said: "Content Security Policy" in said.text and faults.append(said.text))
    yield page
    page.close()
    assert not faults


@pytest.fixture
def url(bench):
    access, loop, stack = Access(), asyncio.new_event_loop(), contextlib.AsyncExitStack()
    steering = Steering(bench.repository, bench.workspace, trust=True)
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    entered = stack.enter_async_context(serving(bench.repository, steering, access, 0))
    yield f"http://127.0.0.1:{asyncio.run_coroutine_threadsafe(entered, loop).result()}/?token={access.token}"
    asyncio.run_coroutine_threadsafe(stack.aclose(), loop).result()
    loop.call_soon_threadsafe(loop.stop)
    thread.join()
    loop.close()
    steering.close()


def lesson(name, body="Exports use semicolons.", reason="The first read failed."):
    return f"await harness.create('memory', {name!r}, {body!r}, description={body!r}, reason={reason!r})"


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def states(bench):
    return [(edit.state, edit.verdict) for edit in all_edits(bench.repository)]


def test_accepting_moves_the_branch_and_the_keys_reject_and_revert(bench, model, page, url):
    model.script(code("print('a;b')", lesson("exports"), lesson("deploys", "Ship on Tuesdays.")), "Done.")
    bench.run("Add up the orders.")
    before = git(bench.folder, "rev-parse", "main")
    page.goto(url)
    expect(page.locator(".line.added").last).to_contain_text("Exports use semicolons.")
    expect(page.locator(".evidence .row.user")).to_contain_text("Add up the orders.")
    expect(page.locator(".evidence .row.output")).to_contain_text("a;b")
    expect(page.locator(".trigger")).to_contain_text("not the user's words")

    button(page, "Accept").click()
    expect(page.locator(".line.added").last).to_contain_text("Ship on Tuesdays.")
    assert git(bench.folder, "rev-parse", "main^") == before
    assert "semicolons" in git(bench.folder, "show", "main:memories/exports.md")

    for move, reason, state in (("", "Any day will do.", "rejected"), ("j", "Commas again.", "reverted")):
        page.keyboard.type(move)
        expect(page.locator(".meta .badge")).to_have_text("adopted" if move else "pending")
        expect(page.locator(".item").last).to_contain_text("adopted")
        page.wait_for_function("() => [...sightings.keys()].every(hasBeenSeen)")
        page.keyboard.type(f"r{reason}\n")
        expect(page.locator(".meta .badge")).to_have_text(state)
    assert states(bench) == [("reverted", "Commas again."), ("rejected", "Any day will do.")]
    assert git(bench.folder, "ls-tree", "main", "memories/") == ""


def test_a_refusal_is_shown_in_place_and_only_what_was_seen_is_accepted(bench, model, page, url):
    model.script(code(lesson("exports")), "Done.")
    bench.run()
    (edit,) = all_edits(bench.repository)
    head = commit(bench.folder, {"memories/exports.md": "---\ndescription: Tabs\n---\nThey use tabs.\n"})
    page.goto(url)
    expect(page.locator(".edit [role=alert]")).to_contain_text("no longer applies")

    address, token = url.split("?token=")
    stale = page.request.post(
        f"{address}api/edits/{edit.id}/accept",
        data={"commit": head},
        headers={"Authorization": f"Bearer {token}"},
    )
    assert stale.status == 409 and "has changed since the page showed it" in stale.text()
    assert git(bench.folder, "rev-parse", "main") == head and states(bench) == [("pending", "")]


def test_under_adopt_pr_the_edit_is_gated_and_pushed_and_the_branch_stays(bench, model, page, url, tmp_path):
    bench.configure("adopt: pr")
    git(tmp_path, "clone", "-q", "--bare", bench.folder, "remote.git")
    git(bench.folder, "remote", "add", "origin", tmp_path / "remote.git")
    model.script(code(lesson("exports")), "Done.")
    bench.run()
    head = git(bench.folder, "rev-parse", "main")
    page.goto(url)
    expect(page.locator(".edit dd").last).to_contain_text("Not run")
    button(page, "Propose").click()
    expect(page.get_by_role("status")).to_contain_text("Pushed")
    expect(page.locator(".gate .badge").first).to_have_text("static passed")
    assert "memories/exports.md" in git(tmp_path / "remote.git", "log", "--all", "--name-only")
    assert git(bench.folder, "rev-parse", "main") == head


def test_markup_stays_text_on_every_screen_and_in_a_saved_file(
    bench, model, page, url, tmp_path, monkeypatch
):
    monkeypatch.setenv("SHOP_TOKEN", "words-of-a-key")
    cells = [f"print({MARKUP!r}, 'words-of-a-key')", PICTURE, lesson("markup", MARKUP, MARKUP)]
    model.script(code(*cells, "await (await rlm('Help out.', name='scout')).result()"), "Helped.", MARKUP)
    run = bench.run(MARKUP).run

    def stays_text(*selectors):
        for selector in selectors:
            expect(page.locator(selector).first).to_contain_text(MARKUP[:40])
        assert page.locator("main b, main script, img[src=x]").count() == 0 and page.title() != "ran"

    def shows_the_run():
        stays_text(".run h1", ".row.user", ".row.code", ".row.output", ".row.model")
        assert (
            page.locator(".picture img").evaluate("image => image.decode().then(() => image.naturalWidth)")
            == 1
        )
        page.locator(".family").get_by_text("scout").click()
        expect(page.locator(".row.model")).to_contain_text("Helped.")

    page.goto(url)
    stays_text(".edit h1", ".item", "dd", ".diff", ".row.user", ".row.output")
    button(page, "Accept").click()
    page.get_by_role("link", name="History").click()
    stays_text("td.subject")
    page.goto(f"{url}#/runs/{run}")
    shows_the_run()

    saved, asked = tmp_path / "run.html", []
    harness("show", run, "--format", "html", "-o", saved, "-H", bench.folder)
    assert "words-of-a-key" not in saved.read_text() and os.environ["HOME"] not in saved.read_text()
    page.goto("about:blank")
    page.on("request", lambda request: request.url.startswith("data:") or asked.append(request.url))
    page.goto(saved.as_uri())
    shows_the_run()
    assert asked == [saved.as_uri()]


def test_a_run_is_followed_answered_messaged_and_stopped(bench, model, page, url):
    ask = code("print((await request_approval('echo granted\\u200b', 'It needs the network.')).output)")
    model.script(ask, "First answer.", ask)
    page.goto(f"{url}#/runs")
    expect(page.locator(".empty")).to_contain_text("No runs yet")
    run = bench.start(approvals="wait")
    page.get_by_role("link", name="See the approval").click()
    expect(page.locator(".approval pre")).to_have_text("echo granted\\u200b")
    button(page, "Grant").click()
    expect(page.get_by_role("status")).to_contain_text("Granted.")
    assert bench.wait(run).answer == "First answer." and "granted" in bench.outputs(run)[0]

    page.keyboard.press("2")
    expect(page.locator(".row.model")).to_contain_text("First answer.")
    page.keyboard.type("mOnce more, 다시.\n")
    expect(page.locator(".row.user").last).to_contain_text("Once more, 다시.")
    expect(page.get_by_label("Message")).to_have_value("")
    expect(page.get_by_role("link", name="See the approval")).to_be_visible()
    assert "Once more, 다시." in model.requests[-1].last
    button(page, "Stop").click()
    expect(page.locator(".meta .badge")).to_have_text("stopped")


def test_a_childs_requests_are_denied_with_a_reason_and_granted_for_always(bench, model, page, url):
    asks = code(
        "await request_approval('touch no', 'Why not.')", "await request_sandbox('network', 'Rates.')"
    )
    model.script(code("await (await rlm('Fetch.')).result()"), asks, "Fetched.", "Done.")
    run = bench.start(approvals="wait")
    page.goto(f"{url}#/runs/{run}")
    page.get_by_role("link", name="See the approval").click()
    expect(button(page, "Grant")).to_be_enabled()
    button(page, "Deny…").click()
    page.keyboard.type("Use the mirror.\n")
    expect(page.get_by_role("status")).to_contain_text("Denied.")
    button(page, "Always grant").click()
    expect(page.get_by_role("status").last).to_contain_text("Granted for always")
    assert bench.wait(run).status == "done" and "Use the mirror." in model.requests[2].last
    assert [grant.profile for grant in grants.listed(bench.folder, bench.workspace)] == ["network"]
    assert not (bench.workspace / "no").exists()


def test_a_failed_run_is_resumed_and_its_answer_is_shown_once_with_its_table(bench, model, page, url):
    model.script(
        code(PICTURE), 401, f"Totals:\n\n| Who | Sum |\n|---|--:|\n| {MARKUP} | **12** |\n\nThat is all."
    )
    run = bench.run().run
    page.goto(f"{url}#/runs/{run}")
    button(page, "Resume").click()
    expect(page.locator(".row.ending").last).to_contain_text("Done")
    expect(page.locator(".row.model td")).to_have_text([MARKUP, "12"])
    shown = page.inner_text(".run")
    assert shown.count("That is all.") == 1 and "[image]" not in shown and "unknown" not in shown
    total = Runs(bench.store).about(run)["total"]
    assert [(row.label, row.text) for row in Runs(bench.store).rows(run, total - 1, total)] == [("Done", "")]


def test_a_list_of_subagents_that_is_cut_short_says_so(bench, model, page, url, monkeypatch):
    monkeypatch.setattr("harness.cli.web.runs._CHILDREN", 2)
    model.script(code("await rlm.map(['One.', 'Two.', 'Three.'])"), *["Done."] * 4)
    page.goto(f"{url}#/runs/{bench.run().run}")
    expect(page.locator(".family .label")).to_have_text("Latest of 3 subagents")


def test_the_diff_stays_in_view_beside_long_evidence(bench, model, page, url):
    model.script(code(*[f"print({number})" for number in range(12)], lesson("exports")), "Done.")
    bench.run()
    page.goto(url)
    page.locator(".evidence .row").last.scroll_into_view_if_needed()
    expect(page.locator(".edit h1")).not_to_be_in_viewport()
    expect(page.locator(".line.added").last).to_be_in_viewport()


def test_a_run_of_ten_thousand_events_is_drawn_a_window_at_a_time(bench, model, page, url):
    model.script("Done.")
    run = bench.run().run
    log = Log(bench.store.path(run))
    list(log.load())
    for number in range(5000):
        log.append(ev.CellStarted(call=str(number), code=f"step({number})"))
        log.append(ev.CellFinished(call=str(number), status="ok", output=f"result {number}"))

    def drawn():
        assert page.locator("*").count() < 1500
        seqs = page.locator(".row").evaluate_all("rows => rows.map(row => +row.dataset.seq)")
        assert seqs == sorted(set(seqs))
        return seqs

    page.goto(f"{url}#/runs/{run}")
    expect(page.locator(".row.user")).to_be_in_viewport()
    scroll = "feed => feed.scrollTop = feed.scrollHeight"
    wait_for(lambda: page.locator(".feed").evaluate(scroll) and drawn()[0] > 20)
    assert drawn() == list(range(drawn()[0], drawn()[-1] + 1))
    page.keyboard.press("G")
    expect(page.get_by_text("result 4999")).to_be_in_viewport()
    log.append(ev.Remarked(text="A late remark."))
    log.close()
    expect(page.get_by_text("A late remark.")).to_be_in_viewport()
    page.goto(f"{url}#/runs/{run}/5000")
    expect(page.locator(".row.marked[data-seq='5000']")).to_be_in_viewport()
    assert len(drawn()) <= 150


def measure(repository, revision, passed, cost, model="scripted"):
    """Record a made-up summary of ten attempts."""
    cases, rate = (CaseSummary("sum", "train", passed, 10 - passed, 0),), passed / 10
    figures = (passed, 10 - passed, 0, rate, (rate - 0.1, rate + 0.1), 1.0, None, None, Usage(cost_usd=cost))
    tree = tree_at(repository, revision)
    suite.append(repository, Summary("head", tree, revision, model, "", cases, *figures, None, 0, 0))


def test_the_history_plots_what_was_measured_and_joins_only_what_compares(bench, page, url):
    page.goto(f"{url}#/history")
    expect(page.locator(".page .notice")).to_contain_text("No commit here has been measured")
    for passed, cost, model in ((4, 2.0, "small"), (7, 1.5, "small"), (9, None, "large")):
        revision = commit(bench.folder, {"prompts/a.md": f"Try {passed}.\n"}, f"Try {passed}")
        measure(bench.repository, revision, passed, cost, model)
    page.reload()
    expect(page.locator("td.figure")).to_have_text(["90%", "–", "70%", "$0.15", "40%", "$0.20", "–", "–"])
    rate, cost = page.locator(".plot").all()
    assert (rate.locator("circle").count(), cost.locator("circle").count()) == (3, 2)
    assert [letter for letter in rate.locator("path").get_attribute("d") if letter.isalpha()] == list("MLM")
