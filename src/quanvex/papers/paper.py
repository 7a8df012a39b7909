"""What a paper is: experiments to train, and a function from their results to findings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar

from quanvex.data.dataset import Dataset
from quanvex.errors import QuanvexError
from quanvex.models.recipe import setting_name
from quanvex.models.recipes import RECIPES
from quanvex.papers.findings import Findings
from quanvex.papers.measured import Measured

K = TypeVar("K")


@dataclass(frozen=True, eq=False)
class Setup:
    """One experiment to train."""

    protocol: str
    model: str
    settings: Mapping[str, Any]
    controls: Sequence[str] | None = None  # all of the recipe's, unless given
    modality: str = ""  # if given, on the images of this modality alone


Pair = tuple[Setup, Setup]  # under the paper's protocol, and with patients and copies kept apart
Done = Mapping[Setup, Measured]


def results_of(pairs: Mapping[K, Pair], done: Done) -> dict[K, tuple[Measured, Measured]]:
    return {key: (done[paper], done[honest]) for key, (paper, honest) in pairs.items()}


class Paper:
    RECIPE: ClassVar[str]
    CITATION: ClassVar[str]
    DATA: ClassVar[str]  # what the paper trained on
    SEEDS: ClassVar[tuple[int, ...]] = (0, 1, 2)
    VARIED: ClassVar[tuple[str, ...]]  # settings that the experiments set themselves
    LISTS: ClassVar[dict[str, list[Any]]] = {}  # settings that the paper compares, with values that a user may replace
    QUICK: ClassVar[dict[str, Any]]

    def __init__(self, settings: Mapping[str, Any], *, quick: bool) -> None:
        recipe = RECIPES[self.RECIPE]
        given = (self.QUICK if quick else {}) | {setting_name(key): value for key, value in settings.items()}
        if fixed := [name for name in self.VARIED if name in given]:
            raise QuanvexError(f"The paper's experiments set {fixed[0]} themselves. Vary it with `quanvex train`.")
        grids = {name: recipe.grid({name: values}) for name, values in (self.LISTS | given).items()}
        checked = {name: [getattr(point, name) for point in grid] for name, grid in grids.items()}
        if several := [name for name, values in checked.items() if len(values) > 1 and name not in self.LISTS]:
            raise QuanvexError(f"A reproduction takes one value for {several[0]}.")
        self.lists = {name: checked[name] for name in self.LISTS}
        self.settings = {name: values[0] for name, values in checked.items()}
        defaults = recipe.settings().shown()
        shown = {name: [point.shown()[name] for point in grid] for name, grid in grids.items()}
        full = {name: list(map(str, self.LISTS.get(name, [defaults[name]]))) for name in shown}
        # For each setting that departs from the full reproduction, its values here and there.
        self.changes = {name: (own, full[name]) for name, own in shown.items() if own != full[name]}

    def both(self, controls: Sequence[str] | None = None, **settings: Any) -> Pair:
        own = self.RECIPE, self.settings | settings, controls
        return Setup("paper", *own), Setup("honest", *own)

    def setups(self, dataset: Dataset) -> list[Setup]:
        """The experiments on this data. `findings` gets their results."""
        raise NotImplementedError

    def findings(self, done: Done) -> Findings:
        """Call it, and save its figures, inside `figures.style()`."""
        raise NotImplementedError
