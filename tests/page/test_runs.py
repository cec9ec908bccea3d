"""Following and steering runs in the page, and the same view in a saved file."""

import base64
import contextlib
import os
import threading

import msgspec
from playwright.sync_api import expect

from harness.trajectory import events as ev
from harness.trajectory.log import Log
from tests.page.conftest import MARKUP, Delay, asked, button, until
from tests.support.mcp_server import PIXEL
from tests.support.scripted import code
from tests.support.shell import harness, wait_for

PICTURE = f"import base64, IPython.display as d; d.display(d.Image(base64.b64decode({PIXEL!r})))"
SVG = '<svg xmlns="http://www.w3.org/2000/svg" width="30" height="9"><text>%s</text></svg>'
DRAWING = f"import IPython.display as d; d.SVG({SVG!r} % open('.env').read())"
ANSWER = """Totals:

| Who | Sum |
|---|--:|
| north | **12** |

1. See [the guide](https://example.com/guide).
2. Not [this](mailto:someone@example.com).

That is all."""


def lesson(name, body="Exports use semicolons.", reason="The first read failed."):
    return f"await harness.create('memory', {name!r}, {body!r}, description={body!r}, reason={reason!r})"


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
        assert page.locator("main b, main script, img[src=x]").count() == 0
        assert page.title() != "ran"

    def shows_the_run():
        stays_text(".run h1", ".row.user", ".row.code", ".row.output", ".row.model")
        assert (
            page.locator(".picture img").evaluate("image => image.decode().then(() => image.naturalWidth)")
            == 1
        )
        page.locator(".family").get_by_text("scout").click()
        expect(page.locator(".row.model")).to_contain_text("Helped.")

    page.goto(url)
    expect(page.locator(".trigger")).to_contain_text("the user's own words")
    stays_text(".edit h1", ".item", "dd", ".diff", ".row.user", ".row.output")
    button(page, "Accept").click()
    expect(page.get_by_role("status")).to_contain_text("Adopted")
    page.get_by_role("link", name="History").click()
    stays_text("td.subject")
    page.goto(f"{url}#/runs/{run}")
    shows_the_run()

    saved, asked = tmp_path / "run.html", []
    harness("show", run, "--format", "html", "-o", saved, "-H", bench.folder)
    assert "words-of-a-key" not in saved.read_text()
    assert os.environ["HOME"] not in saved.read_text()
    page.goto("about:blank")
    page.on("request", lambda request: request.url.startswith("data:") or asked.append(request.url))
    page.goto(saved.as_uri())
    shows_the_run()
    assert asked == [saved.as_uri()]


def test_stop_and_send_do_not_wait_for_each_other_and_a_stopped_run_resumes(bench, model, page, url):
    sleeps = "print('so far', flush=True); await __import__('asyncio').sleep(600)"
    model.otherwise = lambda asked: code(sleeps)
    page.goto(f"{url}#/runs")
    expect(page.locator(".empty")).to_contain_text("No runs yet")
    bench.start()
    expect(page.locator(".row.output")).to_have_text("Cell output: runningso far")
    send = Delay(page, "**/send")
    page.keyboard.type("mOnce more, 다시.\nA draft")
    send.wait()
    button(page, "Stop").click()
    expect(page.locator(".meta .badge")).to_have_text("stopped")
    send.release()
    expect(page.locator(".row.user").last).to_contain_text("Once more, 다시.")
    expect(button(page, "Resume")).to_be_enabled()
    expect(page.locator(".meta .badge")).to_have_text("stopped")
    page.reload()
    expect(page.get_by_label("Message")).to_have_value("A draft")

    button(page, "Resume").click()
    stop = Delay(page, "**/stop")
    button(page, "Stop").click()
    stop.wait()
    page.get_by_label("Message").fill("Go on.")
    button(page, "Send").click()
    expect(page.locator(".row.user").last).to_contain_text("Go on.")
    stop.release()
    expect(page.locator(".meta .badge")).to_have_text("stopped")


def test_a_continued_run_has_its_own_variables_and_its_reply_streams(bench, model, page, url):
    watched, rest = threading.Event(), threading.Event()
    reply = {"role": "assistant", "content": ANSWER, "reasoning_content": "Add the rows.", "pause": rest}
    cell = code("import os; print(os.environ.get('DATABASE_URL'))")
    model.script("Ready.", lambda _: watched.wait(60) and cell, reply)
    run = bench.run(environ={**os.environ, "DATABASE_URL": "sqlite:///shop.db"}).run
    page.goto(f"{url}#/runs/{run}")
    page.get_by_label("Message").fill("Which database?")
    page.keyboard.press("Enter")
    expect(page.locator(".meta .badge")).to_have_text("running")
    with page.expect_response(f"**/runs/{run}?*"):  # Looking at a run is what turns its streaming on.
        pass
    watched.set()
    expect(page.locator(".row.output .block")).to_have_text("sqlite:///shop.db")
    expect(page.locator(".row.model").last).to_contain_text("Model: writingTotals:")
    rest.set()
    expect(page.locator(".row.ending")).to_have_count(2)
    page.get_by_text("Thinking").click()
    expect(page.get_by_text("Add the rows.")).to_be_visible()
    assert page.inner_text(".feed").count("That is all.") == 1


def test_a_view_does_not_continue_a_run_without_the_secret_that_its_cells_had(bench, model, url):
    bench.configure("sandbox: {env: [DATABASE_URL]}")
    model.script("Ready.")
    run = bench.run(environ={**os.environ, "DATABASE_URL": "postgres://shop:hunter2-long@db/shop"}).run
    assert "had a value of DATABASE_URL" in asked(url, f"runs/{run}/send", {"text": "Go on."}).text


def test_markdown_links_only_to_the_web_shows_a_links_host_and_loads_no_image(bench, model, page, url):
    others = "[a](javascript:alert(1)) [a](data:text/html,x) [a](/api/pulse) <a href='https://x.org'>a</a>"
    model.script(f"{others}\n\n![bank.org](https://bank.org@x.org/p)")
    page.goto(f"{url}#/runs/{bench.run().run}")
    answer = page.locator(".feed .prose", has_text="bank.org (x.org)").first
    expect(answer.locator("a")).to_have_attribute("href", "https://bank.org@x.org/p")
    expect(answer.locator("img")).to_have_count(0)


def test_a_run_shows_its_files_long_output_and_markdown_as_does_its_saved_file(
    bench, model, page, url, tmp_path
):
    cells = (
        "open('README.md', 'a').write('More.\\n'); open('new.py', 'w').write('x = 1\\n')",
        "for n in range(90_000): print(f'row {n:>8}', 'wide ' * (60 if n < 2 else 3))",
        "await request_approval('true', 'Why not.')",
        DRAWING,
    )
    (bench.workspace / ".env").write_text("SHOP_TOKEN=words-of-a-key\n")
    model.script(code(*cells), ANSWER)
    run = bench.run().run
    assert "svg+xml" not in str(model.requests[-1])
    assert b"words-of-a-key" not in base64.b64decode(bench.events(run, "cell_finished")[-1].images[0].data)

    def shows_it():
        table = page.locator(".row.output .block", has_text="wide").first
        expect(table).to_have_css("white-space", "pre")
        expect(page.locator(".row.note.warn")).to_contain_text("was not answered")
        expect(page.locator(".row.model td")).to_have_text(["north", "12"])
        expect(page.locator(".row.model ol > li")).to_have_count(2)
        expect(page.locator(".row.model a")).to_have_attribute("href", "https://example.com/guide")
        assert page.locator(".picture img").evaluate("i => i.decode().then(() => i.naturalWidth)") == 30
        page.get_by_role("link", name="Files").click()
        expect(page.locator(".line.name")).to_have_text(["new.py", "README.md"])

    harness("show", run, "--format", "html", "-o", tmp_path / "run.html", "-H", bench.folder)
    page.goto((tmp_path / "run.html").as_uri())
    shows_it()
    page.go_back()
    page.get_by_label("Find in this run").fill("row    45000")
    expect(page.locator(".hits")).to_have_text("1 event")

    page.goto(f"{url}#/runs/{run}")
    whole = page.get_by_role("link", name="Open the whole output").get_attribute("href")
    assert "row    45000" in page.request.get(url.partition("/?")[0] + whole).text()
    shows_it()
    button(page, "Undo everything…").click()
    expect(page.locator(".approval dl")).to_have_text("RestoredREADME.mdRemovednew.py")
    late = Delay(page, "**/undo")
    button(page, "Undo").click()
    (bench.workspace / "new.py").write_text("Mine.\n")
    late.release()
    expect(page.get_by_role("alert")).to_contain_text("have changed since the page listed them")
    expect(page.locator(".approval dl")).to_contain_text("Left as it isnew.py")
    button(page, "Undo").click()
    expect(page.get_by_role("status")).to_contain_text("Restored 1 file")
    assert (bench.workspace / "README.md").read_text() == "A project.\n"


def test_any_of_three_hundred_runs_is_reached_by_paging_search_filter_name_or_prefix(bench, model, page, url):
    model.script("Done.")
    start, runs = bench.store.start(bench.run("The oldest.", name="nightly").run), []
    for number in range(299):
        runs.append(run := f"r-{os.urandom(8).hex()}")
        log = Log(bench.store.path(run))
        log.append(msgspec.structs.replace(start, run=run, root=run, name=None, title=f"Task {number}."))
        log.append(ev.StatusChanged(status="failed" if number == 7 else "done"))
        log.close()
    page.goto(f"{url}#/runs")
    for first in range(1, 251, 50):
        expect(page.locator(".pager")).to_contain_text(f"{first}–{first + 49} of 300")
        button(page, "Next page").click()
    expect(page.locator(".item").last).to_contain_text("The oldest.nightly")
    page.get_by_label("Status").select_option("failed")
    expect(page.locator(".item .name")).to_have_text(["Task 7."])
    page.get_by_label("Status").select_option("")
    page.keyboard.type(f"/{runs[20][2:9]}\n")
    expect(page.locator(".run h1")).to_have_text("Task 20.")
    for reference, run in (("nightly", start.run), (runs[30][:9], runs[30])):
        page.goto(f"{url}#/runs/{reference}")
        expect(page).to_have_url(f"{url}#/runs/{run}")


def test_a_list_of_subagents_that_is_cut_short_says_so(bench, model, page, url):
    model.script("Done.")
    run = bench.run().run
    start, log = bench.store.start(run), Log(bench.store.path(run))
    list(log.load())
    for number in range(201):
        log.append(ev.ChildStarted(child=(child := f"r-{number:016}"), name=f"Task {number}."))
        with contextlib.closing(Log(bench.store.path(child))) as own:
            own.append(msgspec.structs.replace(start, run=child, parent=run))
    log.close()
    page.goto(f"{url}#/runs/{run}")
    expect(page.locator(".family .label")).to_have_text("Latest of 201 subagents")


def test_a_run_of_ten_thousand_events_is_drawn_a_window_at_a_time_and_keeps_its_place(
    bench, model, page, url
):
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
    expect(page.locator(".row")).to_have_count(150)
    assert drawn() == list(range(drawn()[0], drawn()[-1] + 1))
    page.keyboard.press("G")
    expect(page.get_by_text("result 4999")).to_be_in_viewport()
    log.append(ev.Remarked(text="A late remark."))
    log.close()
    expect(page.get_by_text("A late remark.")).to_be_in_viewport()
    page.goto(f"{url}#/runs/{run}/5000")
    expect(page.locator(".row.marked[data-seq='5000']")).to_be_in_viewport()
    assert len(drawn()) <= 150

    page.keyboard.type("fRESULT 123\n\n")
    expect(page.locator(".hits")).to_have_text("2 of 11")
    expect(page.locator(".row.marked", has_text="result 1230")).to_be_in_viewport()
    page.locator(".feed").evaluate("feed => feed.scrollTop += 900")
    expect(page.locator(".row.marked")).not_to_be_in_viewport()
    row = page.get_by_text("step(1243)")
    top = row.bounding_box()["y"]
    page.reload()
    until(page, lambda: abs(row.bounding_box()["y"] - top) < 2)
    page.get_by_role("link", name="History").click()
    page.go_back()
    until(page, lambda: abs(row.bounding_box()["y"] - top) < 2)
    page.get_by_label("Find in this run").fill("#700")
    page.keyboard.press("Enter")
    expect(page.locator(".row.marked[data-seq='700']")).to_be_in_viewport()
