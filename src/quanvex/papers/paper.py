"""What a paper is: experiments to train, and functions from their results to claims and tables."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any, ClassVar, NamedTuple, Self

from torch import Tensor

from quanvex.data.cases import unpaired
from quanvex.data.dataset import Dataset
from quanvex.errors import QuanvexError, command
from quanvex.models.recipe import Recipe
from quanvex.models.settings import grid, shown_settings, with_setting_names
from quanvex.papers.findings import Claim, Pair, Section
from quanvex.stats.resampling import Scores
from quanvex.study.results import ExperimentResult

SetupKey = tuple[Hashable, str]  # any name that the paper chooses, and the protocol: "paper" or "honest"


@dataclass(frozen=True)
class ModalitySummary:
    """The size of one modality's part of the data."""

    images: int
    smallest_class: int
    median_width: float

    def describe(self, modality: str) -> str:
        images = f"images of {modality}" if modality else "images"
        return f"{self.images:,} {images} (median width {self.median_width:.0f} pixels)"


@dataclass(frozen=True)
class DataSummary:
    """What a paper may know of the data.

    Attributes:
        class_counts: The number of images of each class, in the order of the classes.
        modalities: The size of each modality. Data without any has one with an empty name.
        unpaired: Whether there are several modalities, and no patient has more than one.
        suffixes: The endings of the image files' names, in lower case.
    """

    class_counts: dict[str, int]
    modalities: dict[str, ModalitySummary]
    unpaired: bool
    suffixes: frozenset[str]

    @classmethod
    def of(cls, dataset: Dataset) -> Self:
        """Sum up a data set."""
        counts = dataset.images["label"].value_counts()
        modalities = {
            str(name): ModalitySummary(len(rows), int(rows["label"].value_counts().min()), rows["width"].median())
            for name, rows in dataset.images.groupby("modality", sort=False)
        }
        suffixes = frozenset(PurePath(path).suffix.lower() for path in dataset.images["path"].unique())
        return cls({name: int(counts[name]) for name in dataset.classes}, modalities, unpaired(dataset), suffixes)

    def __str__(self) -> str:
        return " and ".join(size.describe(modality) for modality, size in self.modalities.items())


@dataclass(frozen=True)
class Setup:
    """One experiment to train.

    Attributes:
        recipe: The recipe at its settings.
        controls: The controls to train. By default they are all of the recipe's.
        modality: The modality whose images alone it trains on, if any.
    """

    recipe: Recipe
    controls: Sequence[str] | None = None
    modality: str | None = None


class Features(NamedTuple):
    """Some training images as a trained model sees them: after its front end, and after its fitted layers."""

    front: Tensor
    fitted: Tensor
    labels: Tensor


class TrainedSetups(dict[SetupKey, ExperimentResult]):
    """The result of each of a paper's setups, under the key that the paper gave it.

    Attributes:
        features: A function that gives the features of so many training images, in the model of a setup.
        external: The scores of the proposed model on an external cohort, by protocol, if there is one.
    """

    features: Callable[[SetupKey, int], Features]
    external: Mapping[str, Scores] = {}

    def pair(self, name: Hashable) -> Pair:
        """Return the results of the setups that `Paper.both` made under this name."""
        return Pair(self[name, "paper"], self[name, "honest"])


class Paper:
    """A published study that `reproduce` runs again. Derive a class, set its attributes, and write its methods.

    Attributes:
        recipe: The recipe that implements the paper's model.
        citation: The authors and the title.
        data: Words for what the paper trained on.
        protocol: A sentence on how the paper tested its model, and how we follow that.
        reconstructed: Phrases for the parts of the model that the paper's text does not give, and that may matter.
        proposed: The name of the setup that the paper proposes, if an external cohort can be scored with it.
        seeds: The seeds to train with.
        varied: The settings that the experiments set themselves, which the user may not.
        compared: The settings whose values the paper compares, with those values. The user may give others.
        quick: The settings of `--quick`.
    """

    recipe: ClassVar[type[Recipe]]
    citation: ClassVar[str]
    data: ClassVar[str]
    protocol: ClassVar[str]
    reconstructed: ClassVar[tuple[str, ...]] = ()
    proposed: ClassVar[Hashable] = None
    seeds: ClassVar[tuple[int, ...]] = (0, 1, 2)
    varied: ClassVar[tuple[str, ...]] = ()
    compared: ClassVar[dict[str, list[Any]]] = {}
    quick: ClassVar[dict[str, Any]]

    def __init__(self, settings: Mapping[str, Any], *, quick: bool) -> None:
        given = with_setting_names(self.recipe, settings)
        if quick:
            given = self.quick | given
        for name in self.varied:
            if name in given:
                raise QuanvexError(f"The paper's experiments set {name} themselves. Vary it with {command('train')}.")
        self.values: dict[str, list[Any]] = {}  # the checked values of each setting that is given or compared
        self.departures: list[str] = []  # a phrase for each setting that differs from the full reproduction
        for name, values in (self.compared | given).items():
            variants = grid(self.recipe, {name: values})
            if len(variants) > 1 and name not in self.compared:
                raise QuanvexError(f"A reproduction takes one value for {name}.")
            self.values[name] = [getattr(variant, name) for variant in variants]
            ours = [shown_settings(variant)[name] for variant in variants]
            full = [str(value) for value in self.compared.get(name, [shown_settings(self.recipe())[name]])]
            if ours != full:
                self.departures.append(f"{name} is {', '.join(ours)}, in place of {', '.join(full)}")
        self.settings = {name: values[0] for name, values in self.values.items()}

    def at(self, **settings: Any) -> Recipe:
        """Return the recipe at the user's settings, and at these."""
        return self.recipe(**self.settings | settings)

    def both(self, name: Hashable, setup: Setup) -> dict[SetupKey, Setup]:
        """Return a setup under each of the two protocols."""
        return {(name, "paper"): setup, (name, "honest"): setup}

    def setups(self, data: DataSummary) -> dict[SetupKey, Setup]:
        """Return the experiments to train on this data."""
        raise NotImplementedError

    def is_its_data(self, data: DataSummary) -> bool:
        """Say whether this is the very data that the paper used. Without a way to tell, it is a substitute."""
        return False

    def differences(self, data: DataSummary) -> list[str]:
        """Return a phrase for each way in which the data, the model or the size is not the paper's."""
        of_data = [] if self.is_its_data(data) else ["the data"]
        return [*of_data, *self.reconstructed, *self.departures]

    def obstacle(self, data: DataSummary) -> str:
        """Say why this data cannot even stand in for the paper's, or return an empty text if it can."""
        return ""

    def claims(self, data: DataSummary, trained: TrainedSetups) -> list[Claim]:
        """Judge each claim as if nothing differed from the paper. `Claim.as_published` allows for what does."""
        raise NotImplementedError

    def sections(self, data: DataSummary, trained: TrainedSetups) -> list[Section]:
        """Make the tables and figures, inside `figures.style()`. The first section has the headline's one table."""
        raise NotImplementedError
