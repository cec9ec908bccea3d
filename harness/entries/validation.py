"""Holding a harness's files to the schemas in `harness/schemas/`, which editors and other tools use too.

The readers accept more than the schemas do, and report what they cannot use. So a misfit is a warning.
"""

import functools
import json
from importlib.resources import files
from typing import TYPE_CHECKING

from harness.base.conversation import Json
from harness.entries.config import Values, dotted, suggestion
from harness.entries.documents import Document
from harness.entries.entry import Problem

if TYPE_CHECKING:
    from jsonschema import Draft202012Validator, ValidationError

_TYPES = {
    "string": "text",
    "boolean": "true or false",
    "integer": "a whole number",
    "number": "a number",
    "array": "a list",
    "object": "a mapping of `key: value`",
    "null": "empty",
}


def misfits(schema: str, path: str, document: Document) -> list[Problem]:
    """Where the document does not fit `schemas/<schema>.json`."""
    from jsonschema.exceptions import best_match

    values, problems = Values(path, document), []
    for error in _validator(schema).iter_errors(_without_empty(document.value or {})):
        cause, fix = _explained(values, closest := best_match([error]))
        fix = f"{fix} The file is still used, but it does not fit the schema {schema}.json."
        problems.append(Problem(path, document.line(tuple(closest.absolute_path)), cause, fix, "warning"))
    return list(dict.fromkeys(problems))


@functools.cache
def _validator(schema: str) -> "Draft202012Validator":
    from jsonschema import Draft202012Validator

    return Draft202012Validator(json.loads((files("harness") / "schemas" / f"{schema}.json").read_bytes()))


def _without_empty(value: Json) -> Json:
    """A key with no value counts as no key."""
    if isinstance(value, dict):
        return {key: _without_empty(item) for key, item in value.items() if item is not None}
    return list(map(_without_empty, value)) if isinstance(value, list) else value


def _explained(values: Values, error: "ValidationError") -> tuple[str, str]:
    where, rule = tuple(error.absolute_path), error.validator_value
    subject = f"`{dotted(where)}`" if where else "The file"
    first = error.context[0] if error.context else error  # Of several forms, the first is the usual one.
    match error.validator, rule, error.instance:
        case "required", list(keys), dict(given):
            return f"{subject} has no `{'` or `'.join(key for key in keys if key not in given)}`.", "Add it."
        case "maxLength", int(most), str(text):
            return f"{subject} has {len(text):,} characters, over the limit of {most:,}.", "Shorten it."
    match first.validator, first.validator_value:
        case "enum", list(choices):
            wrong = values.wrong(
                where, error.instance, "a known choice", suggestion(str(error.instance), choices)
            )
        case "type", str(name):
            fix = (
                "Put it in quotes."
                if name == "string" and not isinstance(error.instance, list | dict)
                else ""
            )
            wrong = values.wrong(where, error.instance, _TYPES[name], fix)
        case _:
            return f"{subject} is not valid: {error.message}.", "Mend it."
    return wrong.cause, wrong.fix
