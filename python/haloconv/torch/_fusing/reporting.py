"""What the pass has done."""

from collections import deque
from typing import NamedTuple


class FusedLayer(NamedTuple):
    module: str
    fused: tuple[str, ...]
    unfused: tuple[str, ...]
    """The neighbours that were left, or why all were."""


LAYERS: deque[FusedLayer] = deque(maxlen=10_000)


def fusion_report() -> list[FusedLayer]:
    """Each convolution that has been compiled for `accelerate(fuse=True)` since the last call."""
    layers = list(LAYERS)
    LAYERS.clear()
    return layers
