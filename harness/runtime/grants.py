"""Wider sandboxes that a person has granted for always. They are the user's own, and never the harness's."""

import json
from dataclasses import dataclass
from pathlib import Path

from harness import home
from harness.conversation import Json
from harness.errors import UsageError
from harness.repo.storage import write_whole
from harness.settings import PROFILES, Profile


@dataclass(frozen=True)
class Grant:
    """Leave to go from one profile to a wider one. An agent that was held tighter must ask for itself."""

    profile: Profile
    asked_from: Profile

    def covers(self, wanted: "Grant") -> bool:
        rank = PROFILES.index
        return rank(wanted.profile) <= rank(self.profile) and rank(wanted.asked_from) >= rank(self.asked_from)


def standing(harness: Path, project: Path) -> list[Grant]:
    items = _record(harness, project).get("grants")
    return [
        Grant(item["profile"], item["asked_from"])
        for item in (items if isinstance(items, list) else ())
        if isinstance(item, dict) and item.get("profile") in PROFILES and item.get("asked_from") in PROFILES
    ]


def listed(harness: Path, project: Path) -> list[Grant]:
    """For a person, who should hear of a damaged record. To a run it only grants less."""
    found, path = standing(harness, project), _path(harness, project)
    items = _record(harness, project).get("grants")
    if path.exists() and not (isinstance(items, list) and len(items) == len(found)):
        raise UsageError(f"{path} is not a valid record of grants. Clear it: `harness approve --revoke`.")
    return found


def remember(harness: Path, project: Path, grant: Grant) -> None:
    if grant not in standing(harness, project):
        record = _record(harness, project)
        before = record["grants"] if isinstance(record.get("grants"), list) else []
        record |= {"format": 1, "harness": str(harness), "project": str(project)}
        record["grants"] = [*before, {"profile": grant.profile, "asked_from": grant.asked_from}]
        write_whole(_path(harness, project), json.dumps(record, indent=2).encode())


def revoke(harness: Path, project: Path) -> list[Grant]:
    revoked = standing(harness, project)
    _path(harness, project).unlink(missing_ok=True)
    return revoked


def _path(harness: Path, project: Path) -> Path:
    return home.folder("grants") / f"{home.key_of(harness)}-{home.key_of(project)}.json"


def _record(harness: Path, project: Path) -> dict[str, Json]:
    """A record that cannot be read grants nothing."""
    try:
        record = json.loads(_path(harness, project).read_bytes())
    except (FileNotFoundError, ValueError):
        return {}
    return record if isinstance(record, dict) and record.get("format") == 1 else {}
