"""The benchmark's layers, and the calls that run one pass of a layer."""

import csv
import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

PASSES = ("forward", "data-gradient", "weight-gradient")
DTYPES = {
    "bf16": torch.bfloat16,
    "fp16": torch.float16,
    "fp32": torch.float32,
    "tf32": torch.float32,
    "uint8": torch.uint8,
}


@dataclass
class Layer:
    row: dict[str, str]

    @property
    def name(self) -> str:
        return self.row["name"]

    @property
    def family(self) -> str:
        return self.row["family"]

    def _axes(self, column: str, lifted: int) -> list[int]:
        """Rank 1 runs as 1 x L, so that channels-last applies."""
        rank = self.row["input"].count("x") + 1
        values = [int(part) for part in self.row[column].split("x")]
        return [lifted] * (rank == 1) + (values * rank if len(values) == 1 else values)

    @property
    def geometry(self) -> tuple[Any, ...]:
        stride = self._axes("stride", 1)
        transposed, groups = self.row["transposed"] == "1", int(self.row["groups"])
        return (
            stride,
            self._axes("pad", 0),
            self._axes("dilation", 1),
            transposed,
            [0] * len(stride),
            groups,
        )

    @property
    def shapes(self) -> tuple[list[int], list[int], list[int]]:
        """Of the input, the weight and the output."""
        n, cin, cout, groups = (int(self.row[key]) for key in ("n", "cin", "cout", "groups"))
        x = [n, cin, *self._axes("input", 1)]
        w = [
            *((cin, cout // groups) if self.geometry[3] else (cout, cin // groups)),
            *self._axes("kernel", 1),
        ]
        y = torch.convolution(
            torch.empty(x, device="meta"), torch.empty(w, device="meta"), None, *self.geometry
        )
        return x, w, list(y.shape)

    @property
    def operations(self) -> int:
        x, w, y = self.shapes
        return 2 * x[0] * math.prod((x if self.geometry[3] else y)[2:]) * math.prod(w)

    @property
    def elements(self) -> int:
        return sum(map(math.prod, self.shapes))

    def cropped(self, operations: float) -> "Layer":
        """Halves the larger of the depth and the height until the work is no more than this."""
        *outer, width = (int(size) for size in self.row["input"].split("x"))
        if self.operations <= operations or max(outer, default=0) < 32:
            return self
        outer[outer.index(max(outer))] //= 2
        return Layer(self.row | {"input": "x".join(map(str, [*outer, width]))}).cropped(operations)

    def tensors(self, device: str, dtype: torch.dtype, layout: str, which: str) -> list[Tensor]:
        def draw(shape: list[int]) -> Tensor:
            if layout == "channels-first":
                values = torch.randn(shape, device=device, dtype=dtype)
            else:
                values = torch.randn(
                    [shape[0], *shape[2:], shape[1]], device=device, dtype=dtype
                ).movedim(-1, 1)
            # Keeps a weight gradient inside fp16's range.
            return values.mul_(0.25) if dtype == torch.float16 else values

        return [draw(shape) for shape in self.shapes[: 2 if which == "forward" else 3]]

    def call(self, operators: Any, which: str, tensors: list[Tensor]) -> Callable[[], Any]:
        """`operators` is torch.ops.aten or torch.ops.haloconv."""
        x, w, geometry = tensors[0], tensors[1], self.geometry
        if which == "forward":
            return lambda: operators.convolution(x, w, None, *geometry)
        index = PASSES.index(which) - 1
        mask = [index == 0, index == 1, False]
        return lambda: operators.convolution_backward(tensors[2], x, w, None, *geometry, mask)[
            index
        ]


def read_layers(path: Path, batch_divisor: int) -> list[Layer]:
    with path.open(encoding="utf-8-sig", newline="") as table:
        rows = csv.DictReader(table, delimiter="\t")
        return [Layer(row | {"n": str(max(1, int(row["n"]) // batch_divisor))}) for row in rows]
