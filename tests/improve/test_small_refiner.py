import json

from harness.conversation import Answered, Call, Observed, Said
from harness.improve.edits.states import all_edits
from harness.models.embedded.model import allowed_reply
from tests.support.scripted import code


def test_a_small_refiner_reads_a_repeated_failure_once_and_gives_it_as_the_reason(bench, model):
    bench.configure(small=True)
    lesson = json.dumps({"edits": [{"body": "Rates are in the module tariff.", "name": "rates"}]})
    model.script(code("print(rates)"), code("print(rates)"), code("finish(1)"), lesson)
    bench.client.call("refine", request=bench.request(), run=bench.run("Sum the rates.").run, instructions="")
    assert model.requests[-1].text.count("Code: print(rates)") == 1
    (edit,) = all_edits(bench.repository)
    assert edit.header.entry == "memory/rates" and "NameError" in edit.header.reason


def test_a_small_model_cannot_begin_two_cells_in_a_row_as_the_example_does():
    turns = [Said("Go."), Answered("", (Call("a", "answer = 7\nprint(answer)"),)), Observed("a", "7")]
    assert allowed_reply(turns) == "another | words"
