"""The secrets that schedules need. They are only ever in a daemon's memory."""

import weakref
from collections.abc import Mapping

from harness.service.daemon.hosted import mark
from harness.service.environ import without_secrets
from harness.service.schedules.book import Book, Setting
from harness.settings import Config

_SALT = "schedule"


def split(environ: Mapping[str, str], config: Config) -> tuple[dict[str, str], dict[str, str]]:
    """The variables that may be stored, and a mark for each of the others."""
    plain = without_secrets(environ, config.key_variables)
    return plain, {name: mark(_SALT, value) for name, value in environ.items() if name not in plain}


class Keyring:
    def __init__(self) -> None:
        self._values: dict[tuple[str, str], str] = {}  # by variable and mark

    def __len__(self) -> int:
        return len(self._values)

    def take(self, book: Book, environ: Mapping[str, str]) -> None:
        """Only the values that the schedules were made with, so that none runs on another account."""
        for setting in filter(None, [book.enabled, *(each.setting for each in book.schedules.values())]):
            for name, known in setting.marks.items():
                if name in environ and mark(_SALT, environ[name]) == known:
                    self._values[name, known] = environ[name]

    def environ(self, setting: Setting) -> dict[str, str]:
        return setting.environ | {
            key[0]: self._values[key] for key in setting.marks.items() if key in self._values
        }


_keyrings: weakref.WeakKeyDictionary[object, Keyring] = weakref.WeakKeyDictionary()


def keyring_of(service: object) -> Keyring:
    return _keyrings.setdefault(service, Keyring())
