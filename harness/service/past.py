"""Rating a run and keeping its secrets out of an export, whether or not a host has it open."""

import os
from typing import Literal

from harness.base.redaction import Redactor
from harness.base.text import encodable
from harness.entries.layers import on_disk
from harness.entries.repository import Repository
from harness.proof.replay.masking import redactor_of_past
from harness.service.client import ask_host_or
from harness.service.operations import Rate
from harness.trajectory.events import Rated
from harness.trajectory.store import Store, append_rating


def redactor_of_run(repository: Repository, run: str) -> Redactor:
    """It knows the secrets of the run's harness, its workspace and its models."""
    store, config = Store(repository.runs), on_disk(repository).config
    return redactor_of_past(config, store, run, os.environ)


def rate(repository: Repository, run: str, rating: Literal["good", "bad"], note: str = "") -> str:
    """Gives the note with its secrets masked. The latest rating is the one that counts."""
    store = Store(repository.runs)
    note = note and redactor_of_run(repository, run).mask(encodable(note))

    def append() -> bool:
        append_rating(store, run, Rated(rating=rating, note=note))
        return True

    ask_host_or(store, run, Rate(run, rating, note), append)
    return note
