"""Queries of the registry, and plugins."""

from os import PathLike
from typing import NamedTuple

from haloconv import _native


class Kernel(NamedTuple):
    name: str
    operator: str
    device: str
    plugin: str


def kernels() -> list[Kernel]:
    """Every registered kernel."""
    return [Kernel(*fields) for fields in _native.kernels()]


def load_plugin(path: str | PathLike[str]) -> None:
    """Loads a plugin, or a folder of them. Its kernels compete in all later plans."""
    _native.load_plugin(path)
