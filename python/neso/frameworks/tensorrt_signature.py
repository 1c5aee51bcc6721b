"""An engine's tensors and optimization profiles, and the choice of one. Needs no card."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from neso.frameworks import BadModelError, BadRequestError

Shape = tuple[int, ...]
# What a profile bounds, for each input: its shape, or the values of a shape tensor.
Extents = Mapping[str, Shape]


@dataclass(frozen=True)
class Port:
    """An input or output."""

    name: str
    type: str  # as on the wire
    shape: Shape  # -1 for a size that varies
    is_shape: bool = False  # its values are sizes
    on_host: bool = False


@dataclass(frozen=True)
class Range:
    least: Shape
    best: Shape
    most: Shape

    def holds(self, sizes: Shape) -> bool:
        return len(sizes) == len(self.least) and all(
            low <= size <= high
            for low, size, high in zip(self.least, sizes, self.most, strict=True)
        )


@dataclass(frozen=True)
class Profile:
    index: int
    ranges: Mapping[str, Range]  # by input

    @property
    def rows(self) -> range:
        """The sizes that every input's first dimension can have."""
        if not self.ranges or not all(bounds.least for bounds in self.ranges.values()):
            return range(0)
        least = max(bounds.least[0] for bounds in self.ranges.values())
        return range(max(least, 1), min(bounds.most[0] for bounds in self.ranges.values()) + 1)

    def without(self, names: set[str]) -> Profile:
        return Profile(self.index, {n: r for n, r in self.ranges.items() if n not in names})

    def misfit(self, extents: Extents) -> str | None:
        """Says which input is out of range, if any is."""
        for name, bounds in self.ranges.items():
            if not bounds.holds(extents[name]):
                return (
                    f"profile {self.index} takes {name!r} from {list(bounds.least)}"
                    f" to {list(bounds.most)}, not {list(extents[name])}"
                )
        return None

    def distance(self, extents: Extents) -> int:
        """The Manhattan distance from the sizes that the profile was tuned for."""
        return sum(
            abs(size - best)
            for name, bounds in self.ranges.items()
            for size, best in zip(extents[name], bounds.best, strict=True)
        )


@dataclass(frozen=True)
class Signature:
    inputs: Sequence[Port]
    outputs: Sequence[Port]
    profiles: Sequence[Profile]

    @property
    def ports(self) -> Iterator[Port]:
        yield from self.inputs
        yield from self.outputs

    def named(self, written: Sequence[str]) -> list[Profile]:
        """Returns the profiles that an instance group lists, or else the first."""
        by_name = {str(profile.index): profile for profile in self.profiles}
        for name in written:
            if name not in by_name:
                raise BadModelError(
                    f"instance_group has the profile {name!r}, which the plan lacks;"
                    f" choose from {', '.join(by_name)}"
                )
        return [profile for name, profile in by_name.items() if name in (written or ["0"])]


def best_profile(profiles: Sequence[Profile], extents: Extents) -> Profile:
    """Of the profiles that take these inputs, returns the nearest, or the first of equals."""
    fitting = [profile for profile in profiles if profile.misfit(extents) is None]
    if not fitting:
        misfits = "; ".join(str(profile.misfit(extents)) for profile in profiles)
        raise BadRequestError(f"no optimization profile fits the inputs: {misfits}")
    return min(fitting, key=lambda profile: profile.distance(extents))
