"""How the layers' settings combine. A layer has a say only in a setting that its `harness.yaml` states.

`_RULES` names a rule for a setting or for a whole section. A setting with no rule is the nearest harness's
own, so no other layer can change it; one in `sandbox` or `limits` has that section's rule.
"""

import json
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import msgspec

from harness.base.layer import LAYERS, Layer
from harness.base.run_settings import KINDS, PROFILES
from harness.base.settings import Config
from harness.entries.entry import Compiled, Problem
from harness.entries.repository import CONFIG

_BROADEST_FIRST: tuple[Layer, ...] = ("team", "project", "personal")
_ADOPTIONS = ("auto", "gated", "review", "pr")  # from least to most strict


class _Setting(msgspec.Struct, frozen=True):
    stated: dict[Layer, Any]  # the broadest layer first
    own: Any  # the nearest harness's value, stated or not
    default: Any  # what holds if only the person states it


Rule: TypeAlias = Callable[[_Setting], Any]


def _own(setting: _Setting) -> Any:
    return setting.own


def _by_precedence(setting: _Setting) -> Any:
    return next(setting.stated[layer] for layer in LAYERS if layer in setting.stated)


def _by_name(setting: _Setting) -> Any:
    return {key: value for layer in LAYERS[::-1] for key, value in setting.stated.get(layer, {}).items()}


def _added_up(setting: _Setting) -> Any:
    items = [item for value in setting.stated.values() for item in value]
    return tuple(item for number, item in enumerate(items) if item not in items[:number])


def _bounds(setting: _Setting) -> list[Any]:
    """The person can tighten a default, and never loosen it. A shared harness can do either."""
    stated = list(setting.stated.values())
    return [setting.default, *stated] if setting.stated.keys() == {"personal"} else stated


def _broadest(setting: _Setting) -> Any:
    return _bounds(setting)[0]


def _lowest(setting: _Setting) -> Any:
    return min((value for value in _bounds(setting) if value is not None), default=None)


def _first_of(*strictest_first: object) -> Rule:
    return lambda setting: min(_bounds(setting), key=strictest_first.index)


def _in_common(setting: _Setting) -> Any:
    first, *rest = _bounds(setting)
    return tuple(item for item in first if all(item in other for other in rest))


def _adoption(setting: _Setting) -> Any:
    """A stricter layer brings in a person. Its own cases and pull requests do not apply to another."""
    modes = dict(setting.own)
    for kind in KINDS:
        own = _ADOPTIONS.index(modes.get(kind, "review"))
        stated = (value[kind] for value in setting.stated.values() if kind in value)
        if own < _ADOPTIONS.index("review") and any(_ADOPTIONS.index(mode) > own for mode in stated):
            modes[kind] = "review"
    return modes


_RULES: dict[str, Rule] = {
    "model": _by_precedence,
    "models": _by_name,
    "roles": _by_name,
    "mcp": _by_name,
    "prompt": _by_precedence,
    "refine.auto": _by_precedence,
    "refine.every_turns": _by_precedence,
    "rules": _added_up,
    "notify": _added_up,
    "requirements": _added_up,
    "hooks": _added_up,
    "adopt": _adoption,
    "evidence": _first_of("hash-only", "excerpt"),
    "limits": _lowest,
    "sandbox": _broadest,
    "sandbox.profile": _first_of(*PROFILES),
    "sandbox.required": _first_of(True, False),
    "sandbox.git": _first_of("readonly", "writable"),
    "sandbox.deny": _added_up,
    "sandbox.memory": _lowest,
    "sandbox.processes": _lowest,
    **{f"sandbox.{name}": _in_common for name in ("readable", "writable", "env", "devices", "hosts")},
}


def join(parts: Mapping[Layer, Compiled]) -> tuple[Config, dict[Layer, list[Problem]]]:
    """The nearest harness comes first. Also gives a warning for each shared setting that was tightened."""
    nearest = next(iter(parts.values()))
    overruled: dict[Layer, list[Problem]] = {}
    if len(parts) == 1:
        return nearest.config, overruled

    def joined(path: tuple[str, ...]) -> Any:
        name, own = ".".join(path), _at(nearest.config, path)
        if isinstance(own, msgspec.Struct):
            return type(own)(**{name: joined((*path, name)) for name in own.__struct_fields__})
        heard = _with_the_model(parts) if name == "roles" else parts
        having = (layer for layer in _BROADEST_FIRST if layer in heard and name in parts[layer].stated)
        if not (stated := {layer: _at(parts[layer].config, path) for layer in having}):
            return _at(Config(), path) if name == "roles" else own
        rule = _RULES.get(name, _RULES.get(path[0], _own))
        value = rule(_Setting(stated, own, _at(Config(), path)))
        for layer, wanted in stated.items():
            # The person's file also serves where it is the only one, so what it asks in vain is no news.
            if (
                path[0] in ("limits", "sandbox")
                and rule is not _added_up
                and wanted != value
                and layer != "personal"
            ):
                cause = f"`{name}` is {json.dumps(value)} here, as another layer does not allow more."
                overruled.setdefault(layer, []).append(Problem(CONFIG, None, cause, "", "warning"))
        return value

    return joined(()), overruled


def _with_the_model(parts: Mapping[Layer, Compiled]) -> list[Layer]:
    """A layer whose `model` gave way names no roles, lest a project on a local model send its runs out."""
    layers = [layer for layer in LAYERS if layer in parts]
    chooser = next((layer for layer in layers if "model" in parts[layer].stated), layers[-1])
    return layers[: layers.index(chooser) + 1]


def _at(config: Config, path: tuple[str, ...]) -> Any:
    value: Any = config
    for name in path:
        value = getattr(value, name)
    return value
