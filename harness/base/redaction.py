"""Telling secrets from other text, and taking them out. Every pattern runs in linear time.

`mask` is for what enters a trajectory. It takes out known values only, so that source code reads as it is.
`text` and `json` are for what is shared, and also take out whatever has a secret's shape or name.

A repeated group is atomic, and never possessive. Python before 3.11.5, as on Debian 12, mismatches those.
"""

import functools
import html
import json
import re
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple
from urllib.parse import quote, unquote

from harness.base.conversation import Json

_SECRET_NAME = re.compile(
    r"(?:^|_)(?:[a-z0-9]{0,20}(?:token|secret|pass(?:word|wd|phrase|code)"
    r"|(?:api|app|access|private|secret|master|signing|encryption|license|auth)key)s?|keys?"
    r"|(?:db|pg|mysql|redis|smtp|mail|ftp|ssh|root|admin|user|key|store)?pass|pw|psk|pat|creds?|credentials?"
    r"|auth|authorization|cookie|webhook|dsn|salt|pepper|jwt|bearer)\d*(?:$|_)"
    r"|._pwd$|^pwd_|^(?:op|bw)_session"
)
_NOT_SECRET_NAME = re.compile(
    r"^git_config_key_|(?:^|_)(?:max|min|num|n|use|has|is|require)_"
    r"|(?:^|_)(?:public|publishable)_(?!.*(?:secret|password)$)"
    r"|(?:primary|foreign|sort|cache|partition|hot)_?keys?$|(?<!api_)(?<!access_)(?<!auth_)(?<![a-z])tokens$"
    r"|(?<!webhook)_(?:url|uri|endpoint)$"
    r"|_(?:sock|file|path|dir|env|var|command|name|type|limit|count|method|mode|host|port|domain|user|username"
    r"|model|provider|backend|enabled|required|length|size|prefix|algorithm|ttl|timeout|expiry|expires|expiration"
    r"|in|at|seconds|minutes|hours|days|age|secure|header|issuer|audience|version|region|rounds|field|label|re"
    r"|regex|pattern)s?$"
)
# Withholding a variable costs less than masking a word everywhere, so for that a hint is enough.
_HINTING_NAME = re.compile(
    r"token(?!izer|_cache)|secret|passw|passphrase|credential|(?:api|access|private)key|webhook"
    r"|connection_?string|(?:^|_)(?:cookies|headers)(?:_|$)"
)
_HINTING_VALUE = re.compile(
    r"://[^/\s@]*:[^/\s@]+@|://[\w-]{20,}@|PRIVATE KEY-----|\bBearer \S{12}|(?<![\w/.-])sk-[\w-]{20}"
)
# The value decides whether a variable with such a name is a secret: `ADMIN_PIN=4821`, but `LED_PIN=13`.
_DOUBTFUL_NAME = re.compile(
    r"(?:^|_)(?:sk|pin(?:_?code)?|t?otp|mnemonic|seed_phrase|pass(?:word|wd)?|secret|api_?key)\d*$"
)
_SETTING = re.compile(
    r"(?i)[a-z_]{0,5}\d{1,3}|\W*v?\d+\.[\d.*]+|(?:en|dis)abled|always|never|optional|required"
)
# Names of what looks random and is no secret.
_IDENTIFYING_NAME = re.compile(
    r"(?:^|_)(?:public|publishable)_"
    r"|(?:^|_)(?:id|host|domain|bucket|sha|commit|version|tag|image|model|name|user|username|path|dir|file)$"
)
_RANDOM = re.compile(r"[A-Za-z]\d++[A-Za-z]++\d|\d[A-Za-z]++\d++[A-Za-z]")
# Programs use these names for much besides secrets.
_VAGUE_NAME = re.compile(r"token|pass|\w*auth|cookie|creds?|credentials?|pat|pw|salt|pepper|webhook|bearer")
_PLAIN_KEY = re.compile(r"(?!.*(?:api|access|private|secret|master|sign|crypt|license|auth|app)).*keys?\d*")
_COMMON = re.compile(
    r"(?is).{0,5}|[\d.]{1,7}|(?>(?:pass(?:word)?|secret|change|replace|me|this|it|test(?:ing)?|dev(?:elopment)?"
    r"|local|example|dummy|fake|your|my|super|admin|api|key|token|here|in|production|not|so|a|abc|root|x|default"
    r"|postgres|sql|redis|mongo|minio|db|user|guest|ollama|needed|unused|placeholder|[-_. ])+)"
    r"(?:1|123\d{0,5})?!?"
)
_WORDS = re.compile(r"(?=.{0,24}$)(?:(?:[A-Z]?[a-z]{1,14}|[A-Z]{1,14})(?:[-_. ]|$))+")
# A generated password may begin with a slash too.
_GENERATED = r"/[^/.\d]*+\d[^/.]*+$|(?=.{0,60}\d)(?=.{0,60}[A-Z])[A-Za-z\d/]{20,}$"
_PATH = re.compile(rf"(?!{_GENERATED})(?:~|\.{{1,2}})?(?:/[a-z_.][\w.@:-]*)+/?|/(?:Users|Library)/.*")
# A token starts a word, also after an escape such as \n in printed JSON.
_START = r"(?:(?<![A-Za-z0-9_-])|(?<=\\[nrt]))"
_TOKENS = {
    "an API key": r"sk-(?=[\w-]{0,80}\d)[\w-]{20,}|(?:gsk|r8|hf)_[A-Za-z0-9]{30,}|(?:xai|pplx)-\w{40,}",
    "a GitHub token": r"gh[pousr]_[A-Za-z0-9]{30,}|github_pat_\w{30,}",
    "a GitLab token": r"gl(?:pat|rt|dt)-[\w-]{20,}",
    "an AWS key": r"(?:AKIA|ASIA)[A-Z0-9]{16}\b",
    "a Google key": r"AIza[\w-]{30,}|ya29\.[\w-]{30,}",
    "a Slack token": r"x(?:ox[a-z]|app)-[\w-]{10,}|hooks\.slack\.com/services/T[\w/]{20,}",
    "a Stripe key": r"(?:[sr]k_(?:live|test)|whsec)_[A-Za-z0-9]{16,}",
    "a package token": r"npm_[A-Za-z0-9]{30,}|pypi-AgE[\w-]{30,}",
    "a JSON web token": r"eyJ[\w-]{8,}+\.eyJ[\w-]{8,}+\.[\w-]{8,}",
}
_WHAT = list(_TOKENS)
_SHORTEST_TOKEN = 15
_TOKEN = re.compile(f"{_START}(?:{'|'.join(f'({shape})' for shape in _TOKENS.values())})", re.ASCII)
# Up to its end line, or as far as it looks like a key if the output was cut short.
_PRIVATE_KEY = re.compile(
    r"(-----BEGIN [A-Z ]{0,30}PRIVATE KEY[A-Z ]{0,10}-----"
    r"(?>(?:(?>(?:\s|\\[nr])*)(?:[A-Za-z0-9+/=]{16,}+|(?:Proc-Type|DEK-Info): [\w,-]++))+)"
    r"(?:[\sA-Za-z0-9+/=\\]{0,80}-----END [A-Z ]{0,50}-----)?)"
)
_URL_PASSWORD = re.compile(r"://[^\s/:@]{0,200}+:(?![$<{\[*%])([^\s/\"']{1,400})@")
_MIXED = r"(?=[\w+/=.~-]{0,60}\d)(?=[\w+/=.~-]{0,60}[A-Za-z])"
_SHAPES = (
    ("a private key", _PRIVATE_KEY),
    ("a password in a URL", _URL_PASSWORD),
    ("an authorization header", re.compile(rf"(?i)\b(?:bearer|basic) {_MIXED}([\w+/=.~-]{{20,}})")),
    (
        "a password or key",
        re.compile(
            r"(?i)(?:api[_-]?key|secret(?:[_-]access)?(?:[_-]key)?|token|passw(?:or)?d)\\?[\"']?"
            rf" ?[:=] ?\\?[\"']?{_MIXED}([\w+/=~-]{{16,}}+)(?![(\[]|\.\w)"
        ),
    ),
)
# Such as `your-api-key-here`. A real password may begin with `your-` too.
_YOURS = (
    r"your(?:[_ -](?-i:[A-Z]?[a-z]{1,15}|[A-Z]{1,15})(?:ai|db|hub|\d)?){0,6}[_ -]"
    r"(?:[a-z]{0,8}(?:key|token|secret|pass(?:word|phrase)?)|pwd?|pin|pat|dsn|url|id|value|credential|here)s?"
    r"(?:[_-]?(?:123\d{0,9}|x{3,60}))?\W*"
)
_PLACEHOLDER = re.compile(rf"(?i)^(?:pass(?:word|wd)?|secret|token|pwd?)$|\b{_YOURS}$")

_NAME_AND_SIGN = re.compile(
    r"(?:(?<![\w\\])|(?<=\\[nrt]))(?P<name>[A-Za-z_][\w-]{0,80}+)(?:\\?[\"']\]?)?(?:: ?(?:str|string)(?= =))?"
    r"(?P<sign>[ \t]{0,40}+(?::=|=>|[:=])(?![=:])[ \t]{0,40}+)"
)
_VALUE = re.compile(
    r"\\\"(?P<escaped>[^\"\n]{0,4000}?)\\\""
    r"|[br]?(?P<quote>\"\"\"|\'\'\'|[\"'`])"
    r"(?P<quoted>(?>(?:\\.|(?!(?P=quote))[^\\\n]){0,4000}))(?P=quote)"
    r"|[\"']?(?P<bare>[^\s`]{1,200}+)"
)
_BARE = re.compile(r"(?>(?:[^\s\\`]++|\\(?![nrt\"]))*)")  # up to an escaped line end or quote
_REST_OF_LINE = re.compile(r"(?>(?: ++(?![#\\]|\w+=)[^\s\\]++){0,20})")
_LINE_END = re.compile(r"[ \t]*+(?:$|[\r\n#`]|\\[nr\"])")
_STANDS_FOR_ONE = re.compile(
    r"(?i)\$[{(].*|\$(?-i:[A-Z_][A-Z0-9_]*|[a-z_]+|\d)(?:[\"'`;,)/\s].*|\.)?"
    r"|\{\{.*|\{[\w.\[\]'\"()]*\}\W*|<[^>]*>\W*|<[a-z-]+|%\(\w+.*|%\w*[s%]"
    r"|(?:bearer |basic |token )?(?:\[redacted.*|\$?\{[\w.]+\}|\$(?-i:[A-Z_]+))"
    r"|[\W_]{0,5}|[*•]+|(?:[\w-]{0,8}[-_])?(?:x{3,}|\.{3}|…)\W*"
    r"|(?:true|false|none|null|nil|undefined|yes|no|on|off|bearer|basic|read|write|inherit)\W*"
    rf"|{_YOURS}|op://.*"
)
_EXPRESSION = re.compile(
    r"[*&!-]?[A-Za-z_][\w.:]*+(?:[(\[](?:[rf]?[\"']|[\w\[]+,$|.*[)\]]|[a-z_]*,?$)|<\w+>)"
)
_IDENTIFIER = re.compile(r"[A-Za-z_][\w.]*+(?P<end>[,;:)}\]]*+)")
_TYPE = re.compile(
    r"str|bytes|int|bool|string|number|[aA]ny|_?[A-Za-z]*(?:Str|String|Type|Token|Key|T)|\w+\.[\w.]*\D"
)
_BINARY = re.compile("[\x00-\x08\x0e-\x1a\x1c-\x1f\x7f-\x9f\ufffd\ud800-\udfff]")
# UTF-16 that was printed as if it were UTF-8 has a zero byte, in some spelling, beside each letter.
_ZEROS = ("\0", "\ufffd", r"\x00", r"\u0000")
_PADDING = re.compile("|".join(map(re.escape, (*_ZEROS, r"\xff\xfe", r"\xfe\xff"))))
_PADDED = re.compile(rf"(?s)(?>(?:(?>(?:{_PADDING.pattern}){{1,5}})(?:\\x..|\\?.|$)){{4,}})")
_MASK = r"\[redacted [^\s\]]{1,200}\]"
_CUT_AFTER, _CUT_BEFORE = ("…", "...", "\n[…"), ("…", "...", "…]\n")
_SHORTEST_PART = 6
_NO_IMAGE = {"media_type": "left out: an image cannot be redacted", "data": ""}


class Secret(NamedTuple):
    name: str
    value: str
    common: bool = False  # such as `postgres`, which is all over ordinary text: masked only beside its name
    guessed: bool = False  # from its look alone


class Redactor:
    """`harness.runtime.secrets` makes these, from the one list of what is secret."""

    def __init__(self, secrets: Iterable[Secret] = (), home: str = "") -> None:
        self._names: dict[str, str] = {}  # by each way that a value may be written
        self._common: list[tuple[Secret, re.Pattern[str]]] = []
        for secret in secrets:
            if secret.common:
                self._common.append((secret, _beside_its_name(secret)))
            else:
                self._names = dict.fromkeys(_forms(secret.value), secret.name) | self._names
        self.masks = {_mask(name) for name in (*self._names.values(), *(s.name for s, _ in self._common))}
        self._key = functools.lru_cache(1024)(self.text)  # The keys of JSON come again and again.
        home = home.rstrip("/")
        self._home = re.compile(rf"{_START}{re.escape(home)}(?![\w-]|\.\w)") if len(home) > 1 else None

    def mask(self, text: str) -> str:
        """Each known value becomes `[redacted NAME]`. Masking twice changes nothing more."""
        if (plain := _unpadded(text)) != text and any(self._known(plain)):
            text = plain
        return _replaced(text, ((start, end, _mask(name)) for start, end, name in self._known(text)))

    def mask_json(self, value: Json) -> Json:
        if isinstance(value, str):
            return self.mask(value)
        if isinstance(value, list | tuple):
            return [self.mask_json(item) for item in value]
        if isinstance(value, dict):
            common = [secret[:2] for secret, _ in self._common]
            return {
                self.mask_json(key): _mask(key) if (key, item) in common else self.mask_json(item)
                for key, item in value.items()
            }
        return value

    def text(self, text: str) -> str:
        text = self.mask(text)
        if (plain := _unpadded(text)) != text and any(_suspected(plain)):
            text = plain
        for _ in range(3):  # Taking one out can change how its neighbour reads.
            before = text
            text = _replaced(text, ((start, end, "[redacted]") for start, end, _ in _suspected(text)))
            if text == before:
                break
        return self._home.sub("~", text) if self._home else text

    def json(self, value: Json) -> Json:
        """Keys too. The value of a key such as `password` goes whatever its shape."""
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, list | tuple):
            return [self.json(item) for item in value]
        if isinstance(value, dict):
            return {self._key(str(key)): self._field(str(key), item) for key, item in value.items()}
        return value

    def holds_secret(self, text: str) -> str | None:
        """What secret the text holds, if any. The home path is not one."""
        known = (f"the value of {name}" for _, _, name in self._known(text))
        return next(known, None) or next((what for _, _, what in _suspected(text)), None)

    def values_in(self, text: str) -> dict[str, str]:
        """The known values that the text holds, with their names. Defaults such as `postgres` are not."""
        return {form: name for form, name in self._names.items() if form in text and any(_places(form, text))}

    def json_holds_secret(self, value: Json) -> str | None:
        """Looks at what `json` does, where the text of a JSON file would be misread for its escapes."""
        if isinstance(value, dict):
            if named := next((key for key, item in value.items() if _is_secret_field(key, item)), None):
                return f"a value for {named}"
            value = [*value, *value.values()]
        if isinstance(value, list):
            return next(filter(None, map(self.json_holds_secret, value)), None)
        return self.holds_secret(value) if isinstance(value, str) else None

    def _field(self, key: str, value: Json) -> Json:
        if _is_secret_field(key, value):
            masked = self.mask(str(value))
            return masked if masked in self.masks else "[redacted]"
        return self.json(value)

    def _known(self, text: str) -> Iterator[tuple[int, int, str]]:
        for form, name in self._names.items():
            if form[:_SHORTEST_PART] in text or form[-_SHORTEST_PART:] in text:
                yield from ((start, end, name) for start, end in _places(form, text, name))
        for secret, pattern in self._common:
            if secret.name in text:
                yield from ((*found.span(1), secret.name) for found in pattern.finditer(text))


def without_images(value: Json) -> Json:
    """For what is committed, since no redactor can read an image. Tools' results hold them too."""
    if isinstance(value, list | tuple):
        return [without_images(item) for item in value]
    if not isinstance(value, dict):
        return value
    kept = {key: without_images(item) for key, item in value.items()}
    images = kept.get("images")
    if isinstance(images, list) and all(isinstance(each, dict) and "media_type" in each for each in images):
        kept["images"] = [_NO_IMAGE] * len(images)
    return kept


def secrets_among(settings: Iterable[tuple[str, str]], named: Collection[str] = ()) -> Iterator[Secret]:
    """The secrets in variables: under a secret's name or one of `named`, or of a secret's shape."""
    for name, raw in settings:
        value = raw.strip()
        if not value or _STANDS_FOR_ONE.fullmatch(value) or _PATH.fullmatch(value):
            continue
        parts = [value[start:end] for start, end, _ in _suspected(value)]
        if name in named or _is_secret_name(name) or _is_doubtful_secret(name, value):
            lines = [line.strip() for line in value.splitlines() if len(line) >= 16 and "-----" not in line]
            default = _URL_PASSWORD.search(value) and all(map(_COMMON.fullmatch, parts))
            yield Secret(name, value, bool(default or _COMMON.fullmatch(value)))
            parts += [] if default else [*lines, re.sub(r"(?i)^(?:bearer|basic|token) ", "", value)]
        for part in (*parts, *map(unquote, parts)):
            yield Secret(name, part, bool(_COMMON.fullmatch(part)))


def looks_random(name: str, value: str) -> bool:
    """A value in a `.env` file that looks generated is a secret, although its name does not say so."""
    if _IDENTIFYING_NAME.search(_words(name)) or re.search(r"\s|://", value):
        return False
    return any(_RANDOM.search(run) for run in re.findall(r"[A-Za-z\d]{8,}", value))


def is_words(value: str) -> bool:
    """It may be a password, and it may as well be the project's name."""
    return bool(_WORDS.fullmatch(value))


def secrets_written_in(text: str) -> Iterator[Secret]:
    """As a file spells them: with their escapes, in comments, and in lines that no loader would take."""
    return secrets_among((name, text[start:end]) for start, end, name in _assigned(text))


def _mask(name: str) -> str:
    return f"[redacted {name}]"


def _forms(value: str) -> set[str]:
    escaped = (json.dumps(value)[1:-1], repr(value)[1:-1], repr(f'"{value}')[2:-1], html.escape(value))
    as_bytes = repr(value.encode(errors="replace"))[2:-1]
    forms = {value, *escaped, as_bytes, quote(value, safe="", errors="replace")}
    if not value.isascii():  # what `_unpadded` leaves of its UTF-16
        wide = value.encode("utf-16-le", "replace")
        printed = (_BINARY.sub("", wide.decode(errors="replace")), _PADDING.sub("", repr(wide)[2:-1]))
        forms.update(form for form in printed if len(form) >= _SHORTEST_PART)
    return forms


def _unpadded(text: str) -> str:
    if not any(zero in text for zero in _ZEROS):
        return text
    return _PADDED.sub(lambda run: _PADDING.sub("", run[0]), text)


def _beside_its_name(secret: Secret) -> re.Pattern[str]:
    """As a `.env` file or a printed dictionary has it, but not as a Compose file or a program does."""
    name, value = re.escape(secret.name), re.escape(secret.value)
    sign = r"(?:=\\?[\"']?(?:[\w+]{1,30}://[^\s:]{0,200}:)?|': ')"
    return re.compile(rf"(?:{_START}|(?<=\d-))(?<!- )(?<!-e ){name}{sign}({value})(?![\w-])")


def _places(value: str, text: str, name: str = "") -> Iterator[tuple[int, int]]:
    """Where it stands whole, and where a program cut it short, as pytest, pandas and `head -c` do."""
    whole = rf"{_START}{re.escape(value)}(?![A-Za-z])" if is_words(value) else re.escape(value)
    yield from (found.span() for found in re.finditer(whole, text))
    if is_words(value) or "://" in value or "-----" in value:  # These begin as harmless text does.
        return
    for found in re.finditer(re.escape(value[:_SHORTEST_PART]), text):
        start = found.start()
        end = start + _shared(value, text[start : start + len(value)])
        named = name and text.endswith((f"{name}=", f"{name}='", f'{name}="'), 0, start)
        cut = text.startswith(_CUT_AFTER, end) or (named and text[end : end + 1] in "\r\n'\"")
        if cut and not _is_ordinary(text[start:end]):
            yield start, end
    for found in re.finditer(re.escape(value[-_SHORTEST_PART:]), text):
        end = found.end()
        start = end - _shared(value[::-1], text[max(end - len(value), 0) : end][::-1])
        if text.endswith(_CUT_BEFORE, 0, start) and not _is_ordinary(text[start:end]):
            yield start, end


def _shared(one: str, other: str) -> int:
    """How many characters they begin with in common."""
    pairs = enumerate(zip(one, other, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(one), len(other)))


def _replaced(text: str, spans: Iterable[tuple[int, int, str]]) -> str:
    """Spans that overlap become one, and a mask that is there already stays."""
    if not (ordered := list(spans)):
        return text
    ordered += [(*found.span(), found[0]) for found in re.finditer(_MASK, text)]
    kept, position = [], 0
    for start, end, mark in sorted(ordered, key=lambda span: (span[0], -span[1])):
        if start >= position:
            kept += [text[position:start], mark]
        position = max(position, end)
    return "".join([*kept, text[position:]])


def _words(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", "_", name[:200]).lower()


@functools.lru_cache(4096)
def _is_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.search(words := _words(name))) and not _NOT_SECRET_NAME.search(words)


def may_name_secret(name: str) -> bool:
    """Wider than what is masked: `SSH_AUTH_SOCK` and `TOKEN_FILE` lead to secrets too."""
    return any(
        _SECRET_NAME.search(words) or _HINTING_NAME.search(words) for words in (_words(name), name.lower())
    )


def may_be_secret(value: str) -> bool:
    """A folder in a list such as `PATH` may be named like a token."""
    return bool(_HINTING_VALUE.search(value) or (not value.startswith("/") and _TOKEN.search(value)))


def _is_doubtful_name(name: str) -> bool:
    return name.isupper() and bool(_DOUBTFUL_NAME.search(_words(name)))


def _is_doubtful_secret(name: str, value: str) -> bool:
    return _is_doubtful_name(name) and not _SETTING.fullmatch(value)


def _is_named_secret(name: str, value: str, as_variable: bool = False) -> bool:
    """For names in any text, where `key` is seldom a secret's unless it is set as a shell variable is."""
    if _STANDS_FOR_ONE.fullmatch(value) or _PATH.fullmatch(value):
        return False
    if not _is_secret_name(name):
        return as_variable and _is_doubtful_secret(name, value)
    words = _words(name).strip("_")
    if as_variable and name.isupper() and words != "key":
        return True
    if re.fullmatch(r"[A-Z]+(?:_[A-Z]+)+", value):  # the name of the variable that holds it
        return False
    opaque = not (_is_variable(value) or re.search(r"[\s\[(|]", value))
    if _PLAIN_KEY.fullmatch(words) or not _SECRET_NAME.search("x_" + words.rpartition("_")[2]):
        return name.isupper() and opaque and len(value) >= 8 and bool(re.search(r"\d", value))
    return opaque or not _VAGUE_NAME.fullmatch(words)


def _is_secret_field(key: str, value: Json) -> bool:
    plain = isinstance(value, str) or type(value) is int
    return plain and _is_secret_name(key) and _is_named_secret(key, str(value))


def _assigned(text: str) -> Iterator[tuple[int, int, str]]:
    """Each value that is written out under a secret's name, with that name."""
    position = 0
    for found in _NAME_AND_SIGN.finditer(text):
        name = found["name"]
        if found.start() < position or not (_is_secret_name(name) or _is_doubtful_name(name)):
            continue
        if len(name) < 5 and _BINARY.search(text, max(found.start() - 32, 0), found.end() + 32):
            continue  # So short a name turns up by chance in an image.
        if (span := _literal(text, found)) and _is_named_secret(
            name, text[slice(*span)], found["sign"] == "="
        ):
            position = span[1]
            yield *span, name


def _literal(text: str, named: re.Match[str]) -> tuple[int, int] | None:
    """Where the value after a name is, unless it is code that fetches one, a type or a sentence."""
    before, sign = text[max(named.start() - 7, 0) : named.start()], named["sign"]
    opened = before[-1:] in ("'", '"') and text[named.end("name")] not in "\\'\""  # as in input("Password: ")
    if not (found := _VALUE.match(text, named.end())) or (opened and text[named.end()] == before[-1]):
        return None
    if found["bare"] is None:
        if found["quote"] == "`" and sign == "=":
            return None
        return found.span("quoted" if found["quote"] else "escaped")
    start, value = found.start("bare"), _matched(_BARE, found["bare"], 0)
    if text[named.end("name")] in "\\'\"" and ":" in sign:  # a number, or a word such as null, in JSON
        value = re.split(r"[,}\]]", value)[0]
    elif opened:
        value = value.partition(before[-1])[0]
    end = start + len(value)
    variable = sign == "=" and named["name"].isupper() and "_" in named["name"]
    identifier = _IDENTIFIER.fullmatch(value)
    if _EXPRESSION.match(value) or re.match(r"f[\"']|[\[({]\W" if variable else r"f[\"']|[\[({]", value):
        return None
    if len(value) == 200 and not _STANDS_FOR_ONE.fullmatch(value):
        end += len(_matched(_BARE, text[end : end + 4000], 0))
    if sign == "=":
        if variable and before.removesuffix("export ")[-1:] in ("", "\n") and value:
            end += 0 if _STANDS_FOR_ONE.fullmatch(value) else len(_matched(_REST_OF_LINE, text, end))
        return None if identifier and identifier["end"].strip(";") and _is_variable(value) else (start, end)
    alone = _LINE_END.match(text, end)
    if ":" in sign and "=" not in sign:
        if _TYPE.fullmatch(value.rstrip(",;):")) or (
            identifier and identifier["end"] and _is_variable(value)
        ):
            return None
        return (start, end) if alone or not _is_ordinary(value.rstrip(",.;")) else None
    return (start, end) if alone and not (identifier and _is_variable(value)) else None


def _matched(pattern: re.Pattern[str], text: str, start: int) -> str:
    return found[0] if (found := pattern.match(text, start)) else ""


def _is_ordinary(value: str) -> bool:
    return bool(_COMMON.fullmatch(value)) or is_words(value)


def _is_variable(word: str) -> bool:
    word = word.rstrip(",;:)}]")
    return _is_ordinary(word) or bool(
        re.fullmatch(r"[\w.]*[_.][A-Za-z_]+|[A-Z]?[a-z]+(?:[A-Z][a-z]{2,})+", word)
    )


def _suspected(text: str) -> Iterator[tuple[int, int, str]]:
    if len(text) < _SHORTEST_TOKEN and ":" not in text and "=" not in text:  # such as most keys of JSON
        return
    for found in _TOKEN.finditer(text):
        if not _PLACEHOLDER.search(found[0]):
            yield found.start(), found.end(), _WHAT[(found.lastindex or 1) - 1]
    for what, shape in _SHAPES:
        for found in shape.finditer(text):
            if not _PLACEHOLDER.search(found[1][:100]):
                yield found.start(1), found.end(1), what
    yield from ((start, end, f"a value for {name}") for start, end, name in _assigned(text))
