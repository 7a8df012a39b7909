"""What `run.json` and the task files hold: a run's identity, its experiments, and the record of each task."""

from pydantic import BaseModel, ConfigDict, JsonValue

from quanvex.data.reading import Reading
from quanvex.models.controls import Member
from quanvex.models.saved import FORMAT
from quanvex.notes import Note
from quanvex.stats.comparison import MARGIN
from quanvex.training.learner import Epoch, History

SEARCH = "search for "


class StoredMember(Member):
    """A member of an experiment, with where its results lie."""

    changed_settings: dict[str, str] = {}  # those in which a control differs from the model, after a search
    tasks: dict[int, list[str]] = {}  # for each finished seed, the key of each fold's task
    weight_files: dict[str, str] = {}  # of the first seed, as in `SavedModel`


class Experiment(BaseModel):
    """One recipe at one variant of its settings, with its controls. It says all that a report needs of the recipe."""

    model_config = ConfigDict(frozen=True)

    recipe: str
    variant: str
    settings: dict[str, str]  # as a user would type them
    setting_values: dict[str, JsonValue]
    methods: str  # sentences about the architecture
    members: list[StoredMember]  # the quantum model first
    code_digest: str | None = None  # It names the subfolder of `code/` that has the user's file.
    format: int = FORMAT  # of the release whose recipe made its plans

    @property
    def seeds(self) -> list[int]:
        return list(self.members[0].tasks)

    def label_of(self, member: Member) -> str:
        return label_of(self.recipe, member)


def label_of(recipe: str, member: Member) -> str:
    """Name a member as the `model` column does, such as `hqcnn` or `hqcnn:classical`."""
    return recipe if member.role == "model" else f"{recipe}:{member.name}"


class Manifest(BaseModel):
    """The content of `run.json`."""

    model_config = ConfigDict(frozen=True)

    format: int = FORMAT
    data: str  # This fingerprint and the next are the run's identity.
    splits: str
    protocol: str  # "honest" or "paper", or for a search `SEARCH` and then the recipe's name
    method: str  # how the splits were made, in words
    classes: list[str]
    reading: Reading
    notes: list[Note]
    audit: list[Note]
    versions: dict[str, str]  # of the libraries that last trained here
    stand_ins: list[str] = []  # what stood in for missing patient IDs, such as "folder"
    positive: str | None = None  # the class to detect, if the user named it
    margin: float = MARGIN  # in balanced accuracy, within which two models are equivalent
    experiments: list[Experiment] = []

    def with_experiment(self, experiment: Experiment) -> "Manifest":
        """Return the manifest with this experiment, in place of any earlier record of it."""
        by_name = {(entry.recipe, entry.variant): entry for entry in [*self.experiments, experiment]}
        return self.model_copy(update={"experiments": list(by_name.values())})


class TaskRecord(BaseModel):
    """What a task that trained stores beside its arrays."""

    model_config = ConfigDict(frozen=True)

    epochs: list[Epoch]
    kept: int  # the epoch whose weights were kept, counted from 1
    diverged: bool
    weights: int  # the number that trained
    circuit_weights: int
    seconds: float
    circuit_travel: float | None = None  # the mean distance that the weights of its trained circuits moved
    prevalence: list[float] | None = None  # that its probabilities were calibrated to
    threshold: float | None = None
    positives: int | None = None  # the positive groups on which the threshold was chosen
    tunings: list[str] = []  # the keys of the tasks that trained a head's front ends

    @property
    def history(self) -> History:
        return History(self.epochs, self.kept, self.diverged)
