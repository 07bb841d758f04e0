"""Tunes the layers that a model runs."""

from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike

import torch

from haloconv import _native
from haloconv._tuning import Tuned, outcome
from haloconv.torch._kernels import native


@contextmanager
def tuning(
    file: str | PathLike[str] | None = None, *, candidates: int = _native.DEFAULT_CANDIDATES
) -> Iterator[list[Tuned]]:
    """When the block ends, tunes each pass that haloconv ran in it and that `file` lacks.

    The file is loaded first, and each winner is saved as it is found. The list that the block is
    given receives the outcomes. A block that raises tunes nothing.
    """
    if candidates < 1:
        raise ValueError(f"candidates must be at least 1, not {candidates}")
    tuner = _native.open_tuner(file)
    seen: dict[tuple[str, bool], _native.Operator] = {}
    outcomes: list[Tuned] = []

    # Tuning waits, because a call may be inside a graph capture, or on one of autograd's threads,
    # which Ctrl-C does not reach.
    def note(operator: _native.Operator, prepacked: bool) -> None:
        seen[operator.text, prepacked] = operator

    native.observers.append(note)
    try:
        yield outcomes
    finally:
        native.observers.remove(note)
    for (_, prepacked), operator in list(seen.items()):
        if not tuner.has_tuned(operator, prepacked):
            # The tuner's tensors do not come from PyTorch's pool.
            torch.cuda.empty_cache()
            outcomes.append(
                outcome(operator, tuner.tune(operator, candidates, prepacked, (), None))
            )
