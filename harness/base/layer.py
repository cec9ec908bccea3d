"""What a layer is called, and how a run records it. `entries.layers` joins them."""

from typing import Literal, NamedTuple

import msgspec

Layer = Literal["project", "team", "personal"]
LAYERS: tuple[Layer, ...] = ("project", "team", "personal")  # Of entries with one name, the first wins.


class LayerTree(msgspec.Struct, frozen=True):
    layer: Layer
    folder: str
    tree: str  # in the Git repository around that folder


class Trees(NamedTuple):
    """All that a harness is compiled from."""

    tree: str  # the nearest harness's
    layers: tuple[LayerTree, ...] = ()  # every layer, the nearest first; none if a harness is used alone
