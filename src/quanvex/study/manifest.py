"""What `run.json` and the task files hold: a run's identity, its experiments, and the record of each task."""

from pydantic import BaseModel, ConfigDict, JsonValue

from quanvex.data.intake import Intake
from quanvex.data.labelling import Labelling
from quanvex.data.reading import Reading
from quanvex.models import migrate
from quanvex.models.controls import Member
from quanvex.models.plan import Plan
from quanvex.models.saved import FORMAT
from quanvex.notes import Note
from quanvex.stats.comparison import MARGIN
from quanvex.training.learner import Epoch, History

SEARCH = "search for "
INSTANCE_LOGITS = "instance logits"  # among a head's arrays, if its samples have several instances


class StoredMember(Member):
    """A member of an experiment, with where its results lie."""

    changed_settings: dict[str, str] = {}  # those in which a control differs from the model, after a search
    tasks: dict[int, list[str]] = {}  # for each finished seed, the key of each fold's task
    weight_files: dict[str, str] = {}  # of the first seed, as in `SavedModel`


class Experiment(BaseModel):
    """One recipe at one variant of its settings, with its controls. It says all that a report needs of the recipe."""

    model_config = ConfigDict(frozen=True)

    recipe: str  # its name, or the one that the user gave the experiment
    variant: str
    is_named: bool = False  # by the user
    named_from: str | None = None  # the recipe's own name, if the user gave another
    settings: dict[str, str]  # as a user would type them
    setting_values: dict[str, JsonValue]
    methods: str  # sentences about the architecture
    members: list[StoredMember]  # the quantum model first, or a classical module alone
    code_digest: str | None = None  # It names the subfolder of `code/` that has the user's file.
    format: int = FORMAT  # of the release whose recipe made its plans

    @property
    def seeds(self) -> list[int]:
        return list(self.members[0].tasks)

    @property
    def built_in(self) -> str | None:
        """Return the name of the built-in recipe that made it. A user's own may have the same name, and has none."""
        if self.code_digest or any(layer.origin for layer in self.members[0].plan.layers):
            return None
        return self.named_from or self.recipe

    @property
    def plans(self) -> dict[str, Plan]:
        """Return the plans by the controls' names, and the model's under "".

        They are without their precision, since a stored experiment keeps its own on any machine.
        """
        names = ["", *(control.name for control in self.members[1:])]
        return {name: member.plan.at_precision("float32") for name, member in zip(names, self.members, strict=True)}

    def trains_as(self, other: "Experiment") -> bool:
        """Say whether another experiment, which may be of a later release, has this one's settings and plans."""
        return migrate.same_settings(self.settings, other.settings) and self.plans == other.plans

    def named(self, name: str, variant: str) -> "Experiment":
        """Return the experiment under a name of the user's."""
        members = [self.members[0].model_copy(update={"name": name}), *self.members[1:]]
        names = {"recipe": name, "is_named": True, "named_from": self.named_from or self.recipe}
        return self.model_copy(update={**names, "variant": variant, "members": members})

    def label_of(self, member: Member) -> str:
        return label_of(self.recipe, member)


def label_of(recipe: str, member: Member) -> str:
    """Name a member as the `model` column does, such as `hqcnn` or `hqcnn:classical`."""
    return recipe if member.name == recipe else f"{recipe}:{member.name}"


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
    labelling: Labelling = Labelling()
    by: list[str] = []  # the columns of the subgroups
    images: int | None = None  # their number, if a sample may have several
    intake: Intake | None = None  # Runs before format 7 have no record of it.
    experiments: list[Experiment] = []

    def with_experiment(self, experiment: Experiment) -> "Manifest":
        """Return the manifest with this experiment, in place of any earlier record of it, named or not."""
        by_name = {}
        for entry in [*self.experiments, experiment]:
            if experiment.is_named and not entry.is_named and entry.trains_as(experiment):
                entry = experiment
            by_name[entry.recipe, entry.variant] = entry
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
    learned_from: int | None = None  # the number of its fold's training and validation samples
    shares: list[float] | None = None  # of a committee's experts
    tunings: list[str] = []  # the keys of the tasks that trained a head's front ends

    @property
    def history(self) -> History:
        return History(self.epochs, self.kept, self.diverged)
