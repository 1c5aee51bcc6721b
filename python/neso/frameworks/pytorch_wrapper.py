"""What an AOTInductor package expects of its inputs, read from the C++ source that it carries.

The package records that nowhere else. Its own checks are off unless a variable turns them on,
and then they refuse a batch of one row, which the kernels run correctly.
"""

from __future__ import annotations

import math
import re
from dataclasses import dataclass

import torch

from neso.frameworks import BadModelError
from neso.frameworks.pytorch_signature import Dynamic


@dataclass(frozen=True)
class Expected:
    dtype: torch.dtype
    shape: list[int | Dynamic]
    order: list[int]  # of the dimensions in memory, outermost first


class Wrapper:
    def __init__(self, source: str) -> None:
        self._source = source
        self.in_spec = self._last(r'in_spec_ = R"\((.*)\)";')
        self.out_spec = self._last(r'out_spec_ = R"\((.*)\)";')
        self.has_weights = not re.search(r"std::move\(cubin_dir\),\s*false\)", source)
        self.buffers = re.findall(r'::Buffer\);[^"]*original_fqn = "([^"]*)"', source)
        checks = re.findall(r"static void check_input_\d+\((.*?)\n}\n", source, re.DOTALL)
        self.inputs = [self._expected(check) for check in checks]

    def _last(self, pattern: str, text: str = "") -> str:
        if found := re.findall(pattern, text or self._source):
            return str(found[-1])
        raise BadModelError(
            "the package's source is not in a form that Neso knows, so its inputs cannot be"
            f" checked; compile it with torch {torch.__version__}"
        )

    def _expected(self, check: str) -> Expected:
        name = self._last(r"ConstantHandle (\w+) =", check)
        dtype = getattr(torch, self._last(r"aoti_torch_dtype_(\w+)\(\)", check))

        def numbers(pattern: str) -> dict[int, int]:
            return {int(m["axis"]): int(m["n"]) for m in re.finditer(pattern, check)}

        fixed = numbers(r"if \((?P<n>\d+) != \w+_size\[(?P<axis>\d+)\]")
        least = numbers(r"_size\[(?P<axis>\d+)\] < (?P<n>\d+)")
        most = numbers(r"_size\[(?P<axis>\d+)\] > (?P<n>\d+)")
        strides = numbers(r"if \((?P<n>\d+) != \w+_stride\[(?P<axis>\d+)\]")
        symbols = self._sizes(name)
        rank = max(len(symbols), *(axis + 1 for axis in (-1, *fixed, *least, *most, *strides)))
        shape: list[int | Dynamic] = [
            fixed[axis]
            if axis in fixed
            else Dynamic(
                symbols[axis] if symbols else f"{name}_{axis}",
                least.get(axis, 0),
                most.get(axis, math.inf),
            )
            for axis in range(rank)
        ]
        # A stride that varies is a multiple of those that do not. One of a size of 1 means nothing.
        moving = [axis for axis in range(rank) if shape[axis] != 1]
        by_stride = iter(sorted(moving, key=lambda axis: -strides.get(axis, math.inf)))
        return Expected(dtype, shape, [next(by_stride) if a in moving else a for a in range(rank)])

    def _sizes(self, name: str) -> list[str]:
        """Returns the expression for each of an input's sizes, if the source has them."""
        found = re.search(rf"assert_size_stride\({name}, \{{(.*?)\}}, \{{", self._source)
        return [size.strip() for size in found[1].split(",") if size.strip()] if found else []

    def _dynamic(self) -> list[tuple[int, Dynamic]]:
        sizes = (pair for expected in self.inputs for pair in enumerate(expected.shape))
        return [(axis, size) for axis, size in sizes if isinstance(size, Dynamic)]

    def has_plain_sizes(self) -> bool:
        """Whether no size is derived from another, so that samples can be made."""
        return all(size.symbol.isidentifier() for _, size in self._dynamic())

    def varies_only_by_rows(self) -> bool:
        """Whether two samples show all that can vary. u0, u1 and so on depend on the data."""
        return not any(axis for axis, _ in self._dynamic()) and not re.search(
            r"\b(auto|int64_t) u\d+\b", self._source
        )

    def samples(self, scale: int) -> list[torch.Tensor]:
        """Returns inputs with each size at scale times its least. Ones are safe to divide by."""

        def size(d: int | Dynamic) -> int:
            if not isinstance(d, Dynamic):
                return d
            least = d.least if d.least > 2 else 1 if d.most < 4 else 2
            return int(min(least * scale, d.most))

        return [
            torch.empty_permuted([size(d) for d in e.shape], e.order, dtype=e.dtype).fill_(1)
            for e in self.inputs
        ]
