"""How many images a data set began with, and why some were left out. It names no file, so it is safe to pass on."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self


@dataclass(frozen=True)
class Exclusion:
    """A number of images or files that were left out for one reason.

    Attributes:
        count: Their number.
        what: What they are, such as "blank images".
    """

    count: int
    what: str

    def __str__(self) -> str:
        return f"{self.what}: {self.count:,}"


@dataclass(frozen=True)
class Intake:
    """The images that became a run's samples, and all that was left out before."""

    used: int
    left_out: tuple[Exclusion, ...]

    @classmethod
    def of(cls, used: int, exclusions: Iterable[Exclusion]) -> Self:
        """Add up the exclusions that have one reason, and drop those that are empty."""
        counts = Counter[str]()
        for exclusion in exclusions:
            counts[exclusion.what] += exclusion.count
        return cls(used, tuple(Exclusion(int(count), what) for what, count in counts.items() if count))

    @property
    def found(self) -> int:
        """Count the images that were used, and the images and files that were not."""
        return self.used + sum(exclusion.count for exclusion in self.left_out)
