"""What must be in place before the bot connects. This file does not need the `slack` extra."""

import os
import re
from importlib.util import find_spec
from pathlib import Path

from harness.base.errors import UsageError
from harness.base.layer import Layer
from harness.base.source import install_command
from harness.entries import layers
from harness.entries.repository import CONFIG, Repository
from harness.git.command import Git, locate

_TOKENS = {"SLACK_BOT_TOKEN": "xoxb-", "SLACK_APP_TOKEN": "xapp-"}


def for_the_team(repository: Repository, workspace: Path) -> Repository:
    """The harness without its personal layer."""
    if not find_spec("slack_bolt"):
        raise UsageError(f"This needs the `slack` extra. Install it with:\n  {install_command('slack')}")
    if repository.personal:
        raise UsageError("Slack gets no personal harness. Run `harness init` in the project, or give -H.")
    if not (locate(workspace) and Git(workspace).commit_of("HEAD")):
        raise UsageError(f"Each thread gets a worktree, and {workspace} has no Git commit. Give -C PROJECT.")
    shared: dict[Layer, str] = {
        layer: folder for layer, folder in repository.layers.items() if layer != "personal"
    }
    repository = Repository.open(repository.folder, shared if len(shared) > 1 else None)
    people = layers.on_disk(repository).config.slack.people
    if not people or not all(re.fullmatch(r"[UW][A-Z\d]+", each) for each in people):
        raise UsageError(
            f"List who may use it in {repository.folder / CONFIG}, as `slack: {{people: [U012AB3CD]}}`. "
            "Those are member ids, which Slack copies from a profile's menu."
        )
    for name, start in _TOKENS.items():
        if not os.environ.get(name, "").startswith(start):
            raise UsageError(f"Set {name} to the app's token that starts with {start}. See docs/slack.md.")
    return repository
