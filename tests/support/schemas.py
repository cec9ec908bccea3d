"""The schemas that the package publishes."""

import json
from importlib.resources import files

import jsonschema


def schema(name):
    return json.loads((files("harness") / f"schemas/{name}.json").read_text())


def validate(value, name):
    published = schema(name)
    jsonschema.validators.validator_for(published)(published).validate(value)
