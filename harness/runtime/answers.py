"""Holding a model's answer to a JSON Schema."""

import json
import re

from harness.base.conversation import Json
from harness.base.text import one_line
from harness.kernel.interface import Refusal

_FENCED = re.compile(r"```(?:json)?\s*\n(.*?)```", re.DOTALL)


def check_schema(schema: Json) -> None:
    import jsonschema

    try:
        if not isinstance(schema, dict):
            raise jsonschema.SchemaError("it is not an object")
        jsonschema.validators.validator_for(schema).check_schema(schema)
    except jsonschema.SchemaError as error:
        raise Refusal(f"`schema` is not a JSON Schema: {error.message}", "ValueError") from error


def fit(answer: Json, schema: Json) -> tuple[Json, str | None]:
    """The answer, parsed if it is JSON written as text, and why it does not fit, if it does not."""
    problem = _misfit(answer, schema)
    if problem and isinstance(answer, str):
        fenced = _FENCED.search(answer)
        try:
            parsed = json.loads(fenced[1] if fenced else answer)
        except (ValueError, RecursionError):
            return answer, problem
        return parsed, _misfit(parsed, schema)
    return answer, problem


def _misfit(value: Json, schema: Json) -> str | None:
    import jsonschema
    import referencing
    import referencing.exceptions

    # An empty registry, or a `$ref` written by a model would have the host fetch any URL.
    validator = jsonschema.validators.validator_for(schema)(schema, registry=referencing.Registry())
    try:
        error = jsonschema.exceptions.best_match(validator.iter_errors(value))
    except referencing.exceptions.Unresolvable as unresolved:
        return f"the schema refers to {unresolved.ref}, which is not part of it"
    return f"at {error.json_path}, {one_line(error.message, 400)}" if error else None
