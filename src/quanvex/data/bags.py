"""Bags, as multiple-instance learning calls them: a sample has one label, and one or more instances, such as slices."""

import functools
import itertools
from dataclasses import dataclass
from typing import Self

import numpy as np


@dataclass(frozen=True, eq=False)
class Bags:
    """Which instances each sample has. They are numbered through one sample after another.

    Attributes:
        sizes: The number of each sample's instances, which is at least 1.
    """

    sizes: np.ndarray

    @classmethod
    def of_one(cls, samples: int) -> Self:
        """Give each sample one instance, which then has the sample's number."""
        return cls(np.ones(samples, int))

    @functools.cached_property
    def starts(self) -> np.ndarray:
        """Return the number of each sample's first instance."""
        return np.cumsum(self.sizes) - self.sizes

    @functools.cached_property
    def instances(self) -> int:
        return int(self.sizes.sum())

    @property
    def are_single(self) -> bool:
        """Say whether every sample is one instance."""
        return self.instances == len(self.sizes)

    @functools.cached_property
    def owners(self) -> np.ndarray:
        """Return each instance's sample."""
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    def instances_of(self, samples: np.ndarray | list[int] | slice) -> np.ndarray:
        """Return the instances of these samples, in their order."""
        chosen = self.only(samples)
        return np.repeat(self.starts[samples] - chosen.starts, chosen.sizes) + np.arange(chosen.instances)

    def only(self, samples: np.ndarray | list[int] | slice) -> Self:
        """Return the bags of these samples, whose instances are numbered anew."""
        return type(self)(self.sizes[samples])

    def pieces(self, most: int) -> list[slice]:
        """Cut the samples into runs that each begin within the next `most` instances."""
        firsts = np.unique(self.starts // most, return_index=True)[1].tolist()
        return [slice(first, end) for first, end in itertools.pairwise([*firsts, len(self.sizes)])]

    def any(self, of_instances: np.ndarray) -> np.ndarray:
        """Say for each sample whether something is true of any of its instances."""
        return np.logical_or.reduceat(of_instances, self.starts)

    def mean(self, of_instances: np.ndarray) -> np.ndarray:
        """Return each sample's mean of a number that its instances have."""
        return np.add.reduceat(of_instances, self.starts) / self.sizes.astype(of_instances.dtype)
