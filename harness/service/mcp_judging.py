"""Reading another agent's proposal against `rules`, with no run to ask through."""

import os

from harness.errors import HarnessError
from harness.improve.edits.making import Objection
from harness.improve.edits.preparing import NO_VERDICT, Author, Prepared
from harness.improve.gate.judging import RulesJudge
from harness.improve.rules import question
from harness.models.catalog import Models
from harness.models.interface import ModelChoice
from harness.repo import trust
from harness.repo.documents import decode_loosely
from harness.repo.entry import Compiled


class NoJudge(HarnessError):
    """No model could be asked, which says nothing about the edit."""


async def objection_to(author: Author, compiled: Compiled, prepared: Prepared) -> Objection | None:
    config = compiled.config
    if not config.rules:
        return None
    if trust.missing(author.repository, compiled):
        raise NoJudge("the harness waits for `harness trust`.")
    models = Models(confirm=lambda _: False)  # Nobody is there to agree to a download.
    choice = ModelChoice(config.roles.get("judge") or config.model, dict(os.environ), known=config.models)
    whole = prepared.whole if prepared.draft.action == "update" else {}
    files = {path: decode_loosely(data) for path, data in whole.items()}
    try:
        judge = RulesJudge(await models.open(choice), config.limits.cost)
        finding = await judge.ask("", *question(config.rules, prepared.patch, files))
    except HarnessError as error:
        raise NoJudge(str(error)) from error
    finally:
        await models.close()
    if finding.severity != "error":
        return None
    return Objection("the rules" if finding.check == "rule" else NO_VERDICT, finding.message)
