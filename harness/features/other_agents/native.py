"""One of our own trajectories, from another machine or harness. Its events keep their numbers."""

from harness.base.errors import UsageError
from harness.base.source import upgrade_advice
from harness.features.other_agents.translation import Record, Translation, number
from harness.trajectory.event import FORMAT, Unknown
from harness.trajectory.events import RunStarted
from harness.trajectory.log import from_json

NAME = "git-harness"


def recognises(record: Record) -> bool:
    return record.get("type") == "run_started"


def translate(records: list[Record], into: Translation) -> None:
    if (given := number(records[0].get("format"))) > FORMAT:
        raise UsageError(f"The log has format {given}; this version reads {FORMAT}. {upgrade_advice()}.")
    for place, record in enumerate(records, 1):
        try:
            event = from_json(record)
            if event.seq != place or isinstance(event, RunStarted) != (place == 1):
                raise ValueError("it is missing or out of place")
        except ValueError as error:
            raise UsageError(f"Event {place} of the log is damaged: {error}. Copy the log again.") from error
        if isinstance(event, RunStarted):
            into.run = event.run
        elif isinstance(event, Unknown):
            into.skip(event.type)
        into.events.append(event)
