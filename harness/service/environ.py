"""An environment that may be written to disk."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from harness.kernel import environment
from harness.kernel.interface import TemplateSpec
from harness.models.keys import KEY_VARIABLES


def without_secrets(environ: Mapping[str, str], named: Iterable[str] = ()) -> dict[str, str]:
    """Drops what a cell may not see, and the variables `named`: give it `config.key_variables`."""
    return environment.without_secrets(TemplateSpec(Path(), environ, secrets=KEY_VARIABLES | set(named)))
