"""Taking secrets out of text that will be committed or shared. Every pattern runs in linear time."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from urllib.parse import quote

from harness.conversation import Json

_SECRET_NAME = re.compile(
    r"(?i)(?:^|[_-])(?:\w{0,20}(?:token|secret|password|passwd)|(?:api|access|private)?key|passphrase|pass|pat"
    r"|credentials?|auth|authorization|cookie|webhook|dsn)(?:$|[_-])"
)
_NOT_SECRET_NAME = re.compile(
    r"(?i)^GIT_CONFIG_KEY_|[_-](?:sock|file|path|dir|env|command|name|type|limit|count|method|mode)$"
)
_SHORTEST, _SHORTEST_NAMED = 8, 4  # a shorter value would be found all over ordinary text
# A token starts a word, also after an escape such as \n in printed JSON.
_START = r"(?:(?<![A-Za-z0-9_-])|(?<=\\[nrt]))"
_TOKENS = {
    "an API key": r"sk-(?=[\w-]{0,80}\d)[\w-]{20,}|(?:gsk|r8|hf)_[A-Za-z0-9]{30,}|(?:xai|pplx)-\w{40,}",
    "a GitHub token": r"gh[pousr]_[A-Za-z0-9]{30,}|github_pat_\w{30,}",
    "a GitLab token": r"gl(?:pat|rt|dt)-[\w-]{20,}",
    "an AWS key": r"(?:AKIA|ASIA)[A-Z0-9]{16}\b",
    "a Google key": r"AIza[\w-]{30,}|ya29\.[\w-]{30,}",
    "a Slack token": r"x(?:ox[abeprs]|app)-[\w-]{10,}|hooks\.slack\.com/services/T[\w/]{20,}",
    "a Stripe key": r"(?:[sr]k_(?:live|test)|whsec)_[A-Za-z0-9]{16,}",
    "a package token": r"npm_[A-Za-z0-9]{30,}|pypi-AgE[\w-]{30,}",
    "a JSON web token": r"eyJ[\w-]{8,}+\.eyJ[\w-]{8,}+\.[\w-]{8,}",
}
_WHAT = list(_TOKENS)
_TOKEN = re.compile(f"{_START}(?:{'|'.join(f'({shape})' for shape in _TOKENS.values())})", re.ASCII)
# Up to its end line, or as far as it looks like a key if the output was cut short.
_PRIVATE_KEY = re.compile(
    r"(-----BEGIN [A-Z ]{0,30}PRIVATE KEY[A-Z ]{0,10}-----"
    r"(?:(?:\s|\\[nr])*+(?:[A-Za-z0-9+/=]{16,}+|(?:Proc-Type|DEK-Info): [\w,-]++))++"
    r"(?:[\sA-Za-z0-9+/=\\]{0,80}-----END [A-Z ]{0,50}-----)?)"
)
_MIXED = r"(?=[\w+/=.~-]{0,60}\d)(?=[\w+/=.~-]{0,60}[A-Za-z])"
_SHAPES = (
    ("a private key", _PRIVATE_KEY),
    ("a password in a URL", re.compile(r"://[^\s/:@]{0,200}+:(?![$<{\[*%])([^\s/\"']{1,400})@")),
    ("an authorization header", re.compile(rf"(?i)\b(?:bearer|basic) {_MIXED}([\w+/=.~-]{{20,}})")),
    (
        "a password or key",
        re.compile(
            r"(?i)(?:api[_-]?key|secret(?:[_-]access)?(?:[_-]key)?|token|passw(?:or)?d)\\?[\"']?"
            rf" ?[:=] ?\\?[\"']?{_MIXED}([\w+/=~-]{{16,}}+)(?![(\[]|\.\w)"
        ),
    ),
)
_PLACEHOLDER = re.compile(r"(?i)^(?:pass(?:word|wd)?|secret|token|pwd?)$|\byour[_-]")


class Redactor:
    """Removes the values of secret variables, whatever has a secret's shape, and the home path."""

    def __init__(self, environ: Mapping[str, str], names: Iterable[str] = ()) -> None:
        named = set(names)
        marks: dict[str, str] = {}
        for name, raw in environ.items():
            value = raw.strip()
            if len(value) >= _SHORTEST_NAMED if name in named else _is_secret(name, value):
                for form in (value, json.dumps(value)[1:-1], quote(value, safe="", errors="replace")):
                    marks[form] = f"[redacted {name}]"
        self._marks = sorted(marks.items(), key=lambda item: -len(item[0]))
        home = environ.get("HOME", "").rstrip("/")
        self._home = re.compile(rf"{_START}{re.escape(home)}(?![\w-]|\.\w)") if len(home) > 1 else None

    def text(self, text: str) -> str:
        for value, mark in self._marks:
            text = text.replace(value, mark)
        kept, position = [], 0
        for start, end, _ in sorted(_spans(text)):
            if start >= position:
                kept += [text[position:start], "[redacted]"]
            position = max(position, end)
        text = "".join([*kept, text[position:]])
        return self._home.sub("~", text) if self._home else text

    def json(self, value: Json) -> Json:
        """Keys too. The value of a key such as `password` goes whatever its shape."""
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, list | tuple):
            return [self.json(item) for item in value]
        if isinstance(value, dict):
            return {self.text(str(key)): self._field(str(key), item) for key, item in value.items()}
        return value

    def holds_secret(self, text: str) -> str | None:
        """What secret the text holds, if any. The home path is not one."""
        known = (f"the value of {mark[10:-1]}" for value, mark in self._marks if value in text)
        return next(known, None) or next((what for _, _, what in _spans(text)), None)

    def _field(self, key: str, value: Json) -> Json:
        secret = isinstance(value, str) and key != "key" and _is_secret(key, value)
        return "[redacted]" if secret else self.json(value)


def _is_secret(name: str, value: str) -> bool:
    looks_secret = _SECRET_NAME.search(name[:200]) and not _NOT_SECRET_NAME.search(name[:200])
    return bool(looks_secret) and len(value) >= _SHORTEST


def _spans(text: str) -> Iterator[tuple[int, int, str]]:
    for found in _TOKEN.finditer(text):
        if not _PLACEHOLDER.search(found[0]):
            yield found.start(), found.end(), _WHAT[(found.lastindex or 1) - 1]
    for what, shape in _SHAPES:
        for found in shape.finditer(text):
            if not _PLACEHOLDER.search(found[1][:100]):
                yield found.start(1), found.end(1), what
