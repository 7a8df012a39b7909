"""Samples: what gets one prediction. A sample is an image, a volume or a patient, in one modality or in several."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from quanvex.data.bags import Bags
from quanvex.data.dataset import Dataset, LabelledRows
from quanvex.data.groups import codes
from quanvex.data.reading import Reading
from quanvex.files import digest


@dataclass(frozen=True, eq=False)
class Samples(LabelledRows):
    """Splits and scores count samples, networks count instances, and the cache counts the images of `dataset`.

    An instance is what a network takes at once: one image, or for a model that fuses one in each modality.

    Attributes:
        dataset: The images that the samples are made of.
        sample_table: One row for each sample, with the columns of its first image. `image` holds the sample's name.
        image_numbers: An array (instances, images of an instance) of rows of `dataset.images`.
        bags: The instances of each sample.
        modalities: The modality of each column of `image_numbers`. It is empty if each instance is one image.
    """

    dataset: Dataset
    sample_table: pd.DataFrame
    image_numbers: np.ndarray
    bags: Bags
    modalities: tuple[str, ...] = ()

    @classmethod
    def of(cls, dataset: Dataset) -> Self:
        """Make one sample of each image, volume or patient, as the data set's unit has it."""
        images = dataset.images
        if dataset.reading.unit == "image":
            return cls(dataset, images, np.arange(len(images))[:, None], Bags.of_one(len(images)))
        rows, bags = gathered(images["sample"])
        table = images.iloc[rows[bags.starts]].reset_index(drop=True)
        return cls(dataset, table.assign(image=table["sample"]), rows[:, None], bags)

    @property
    def table(self) -> pd.DataFrame:
        return self.sample_table

    @property
    def reading(self) -> Reading:
        return self.dataset.reading

    def images_of(self, modality: str, instances: np.ndarray | slice = slice(None)) -> pd.DataFrame:
        """Return these instances' images in this modality, or their only images if nothing is fused."""
        column = self.modalities.index(modality) if self.modalities else 0
        return self.dataset.images.iloc[self.image_numbers[instances, column]].reset_index(drop=True)

    def thumbnails(self, rows: list[int] | slice = slice(None)) -> np.ndarray:
        """Return the thumbnails that the images of these samples have, sample after sample."""
        return self.dataset.thumbnails_of(self.image_numbers[self.bags.instances_of(rows)].ravel())

    def with_any(self, of_thumbnails: np.ndarray) -> np.ndarray:
        """Say for each sample whether something is true of any of its `thumbnails`."""
        found = self.dataset.has_thumbnail[self.image_numbers]
        found[found] = of_thumbnails
        return self.bags.any(found.any(1))

    @functools.cached_property
    def fingerprint(self) -> str:
        """Return a name for the samples and how they are read. File names and IDs, which may change, are no part."""
        tables = [self.sample_table]
        if self.image_numbers.size > len(self):
            tables += [self.dataset.images.iloc[column] for column in self.image_numbers.T]
        contents = [table[["content", "frame"]].to_numpy().tolist() for table in tables]
        if not self.bags.are_single:
            contents.append(self.bags.sizes.tolist())
        labels = self.sample_table[["label", "modality"]].to_numpy().tolist()
        people = [codes(self.sample_table[column]).tolist() for column in ("patient", "case")]
        return digest(contents, self.reading.model_dump(exclude_defaults=True), labels, people)

    def only(self, kept: np.ndarray) -> Self:
        """Return the samples for which `kept` is true."""
        return replace(
            self,
            sample_table=self.sample_table[kept].reset_index(drop=True),
            image_numbers=self.image_numbers[self.bags.instances_of(kept)],
            bags=self.bags.only(kept),
        )

    def with_columns(self, **columns: pd.Series | np.ndarray) -> Self:
        """Return the same samples with other values in these columns."""
        return replace(self, sample_table=self.sample_table.assign(**columns))

    def by_family(self) -> Self:
        """Return the samples with the groups by which Quanvex makes folds of its own."""
        return self.with_columns(group=self.sample_table["family"])

    def as_dataset(self) -> Dataset:
        """Return a data set with a row for each sample, by whose name tables of predictions know it."""
        if self.reading.unit == "image":
            return self.dataset
        # A sample's name is no longer its first image's, so it gets a path by whose end it can be found.
        names = self.sample_table["image"]
        is_a_file = (self.sample_table["depth"] > 1) & (self.reading.unit == "volume")
        files = self.sample_table["file"].where(is_a_file, names)
        paths = self.sample_table["path"].where(is_a_file, [self.dataset.root / name for name in names])
        table = self.sample_table.assign(file=files, path=paths, has_thumbnail=False)
        return replace(self.dataset, images=table, thumbnails=self.dataset.thumbnails[:0])


def gathered(names: pd.Series) -> tuple[np.ndarray, Bags]:
    """Return the rows in an order that puts those of one name together, and the bags that they then form."""
    numbers = pd.factorize(names)[0]
    return np.argsort(numbers, kind="stable"), Bags(np.bincount(numbers))


def in_step(rows_by_modality: Sequence[Sequence[int]]) -> np.ndarray:
    """Make (instances, modalities) of one case's images. Those of a shorter volume, or a lone one, are used again."""
    count = max(map(len, rows_by_modality))
    return np.stack([np.array(rows)[np.arange(count) * len(rows) // count] for rows in rows_by_modality], 1)
