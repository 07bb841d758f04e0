"""Measured choices in place of estimated ones."""

import warnings
from os import PathLike
from typing import NamedTuple

from haloconv import _native


class Tuned(NamedTuple):
    """The outcome of tuning one problem."""

    kernel: str
    output_shape: tuple[int, ...]
    microseconds: float
    default_microseconds: float | None
    """None if the default plan failed."""
    gain: float | None
    """How many times as fast as the default plan."""
    candidates: int


def outcome(operator: _native.Operator, result: _native.TuneResult) -> Tuned:
    for failure in result.failures:
        warnings.warn(f"haloconv left out the candidate {failure}", RuntimeWarning, stacklevel=3)
    return Tuned(
        result.kernel,
        operator.output_shape,
        result.microseconds,
        result.default_microseconds,
        result.gain,
        result.candidates,
    )


def load_tuning(path: str | PathLike[str]) -> None:
    """Makes all later calls, those of `haloconv.torch` too, prefer the file's entries."""
    _native.load_tuning(path)
