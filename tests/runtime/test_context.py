import array
import gzip

import pytest

from tests.support.scripted import code
from tests.support.shell import write

BINARY = {
    "every byte": bytes(range(256)),
    "gzip": gzip.compress(b"a\r\nb" * 50, mtime=0),
    "numbers": array.array("h", range(1, 200)).tobytes(),
    "no zero": bytes(range(1, 256)) + b"\r\n",
}


def remarks(bench, run):
    return "\n".join(event.text for event in bench.store.events(run) if type(event).__name__ == "Remarked")


def test_a_binary_file_is_given_as_its_bytes(bench, model, tmp_path):
    write(tmp_path, {"input": BINARY["gzip"]})
    model.script(code("finish(context.hex())"))
    assert bench.run(context=(str(tmp_path / "input"),)).answer == BINARY["gzip"].hex()
    assert "a bytes object" in model.requests[0].text


def test_no_byte_of_a_folder_is_lost(bench, model):
    stray = "café ".encode() * 50 + b"\xff"
    write(bench.workspace / "in", BINARY | {"stray": stray})
    kept = "{**context, 'in/stray': context['in/stray'].encode('utf-8', 'surrogateescape')}"
    model.script(code(f"finish({{name[3:]: data.hex() for name, data in {kept}.items()}})"))
    answer = bench.run(context=(str(bench.workspace / "in"),)).answer
    assert answer == {name: data.hex() for name, data in (BINARY | {"stray": stray}).items()}


def test_secrets_and_links_are_left_out_of_a_folder_and_named_to_both_sides(bench, model):
    folder = bench.workspace / "in"
    write(folder, {"a.txt": "a", ".env": "A=1", "sub/prod.env": "B=2", ".env.example": "A="})
    (folder / "link.txt").symlink_to("a.txt")
    (folder / "linked").symlink_to("sub")
    model.script(code("finish(sorted(context))"))
    result = bench.run(context=(str(folder),))
    assert result.answer == ["in/.env.example", "in/a.txt"]
    for name in ('"in/.env"', '"in/sub/prod.env"', '"in/link.txt"', '"in/linked"'):
        assert name in model.requests[0].text
        assert name in remarks(bench, result.run)


def test_a_large_folder_outside_the_workspace_does_not_show_cells_what_was_left_out(bench, model, tmp_path):
    write(tmp_path / "in", {f"{part}{n}": "a" for part in ("", "sub/") for n in range(70)} | {".env": "A=1"})
    model.script(code("finish(''.join(context.values()))"), code(f"!cat {tmp_path}/in/.env"), "Done.")
    result = bench.run(context=(str(tmp_path / "in"),))
    if bench.events(result.run, "kernel_started")[0].isolation == "none":
        pytest.skip("There is no sandbox here.")
    assert result.answer == "a" * 140
    bench.resume(result.run, "Look.")
    assert "A=1" not in bench.outputs(result.run)[-1]


@pytest.mark.parametrize("given", ["in/a.txt", "in"])
def test_both_sides_are_told_of_a_file_that_changed_before_a_resume(bench, model, tmp_path, given):
    write(tmp_path, {"in/a.txt": "old"})
    model.script(code("finish(1)"), "Same.", "Done.")
    run = bench.run(context=(str(tmp_path / given),)).run
    bench.resume(run, "Again.")
    assert "has changed" not in model.requests[-1].text
    write(tmp_path, {"in/a.txt": "new"})
    bench.resume(run, "Again.")
    assert "new contents of" in model.requests[-1].text
    assert "a.txt" in remarks(bench, run)


def test_a_run_whose_context_is_gone_resumes_and_is_told(bench, model, tmp_path):
    write(tmp_path, {"a.txt": "old"})
    model.script(code("kept = context.upper()\nfinish(1)"), code("finish([kept, context])"))
    run = bench.run(context=(str(tmp_path / "a.txt"),)).run
    (tmp_path / "a.txt").unlink()
    assert bench.resume(run, "Again.").answer == ["OLD", None]
    assert 'no longer has "a.txt"' in model.requests[-1].text
