"""A saved model on a labelled set: as it is, under noise, on perturbed images, or with its circuits on a backend."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NotRequired, TypedDict, Unpack, overload

import pandas as pd

from quanvex.backends import open_ledger
from quanvex.backends.mitigation import checked_methods
from quanvex.data.loading import DataOptions, load_dataset
from quanvex.data.sources import DataSource
from quanvex.data.subgroups import checked_by, read_subgroups
from quanvex.errors import QuanvexError, option
from quanvex.files import as_csv, as_json, private_folder
from quanvex.inference.backend_job import BackendJob
from quanvex.inference.evaluation import EvaluationResult, run_evaluation
from quanvex.inference.model import load, with_its_controls
from quanvex.inference.robustness import RobustnessTest, checked_perturbations
from quanvex.inference.scoring import Scorer
from quanvex.inference.sweeps import Sweep, noisy_networks
from quanvex.outputs import Outputs
from quanvex.progress import Reporter
from quanvex.reporting.backend import backend_table, compiled_table
from quanvex.reporting.cells import as_frame, as_numbers
from quanvex.reporting.evaluation import evaluation_page, scores_table, sweep_table
from quanvex.reporting.html import OPENING
from quanvex.reporting.robustness import robustness_table
from quanvex.reporting.subgroups import subgroup_table
from quanvex.study.request import PathText

_MEASUREMENTS = "measurements.json"
_OPENINGS = {
    "evaluation.html": OPENING,
    "evaluation.csv": "image,patient,label,status,",
    "evaluation.json": '{\n "evaluation"',
}
_OPENINGS_FOR_A_BACKEND = {"backend.csv": "Circuits,", "circuits.csv": "Qubits,"}


@dataclass(frozen=True, eq=False)
class Evaluation:
    """What `evaluate` found.

    Attributes:
        page: The file `evaluation.html`.
        result: The scores as typed values, such as `result.metrics.accuracy`.
        predictions: The content of `evaluation.csv`.

    Examples:
        >>> import quanvex as qx
        >>> evaluation = qx.evaluate("runs/first", "scans/", out="runs/held-out", quiet=True)
        >>> evaluation.result.held_out
        True
    """

    page: Path
    result: EvaluationResult = field(repr=False)
    predictions: pd.DataFrame = field(repr=False)

    @property
    def results(self) -> dict[str, Any]:
        """Return the content of `evaluation.json`."""
        return self.result.as_dict()

    @property
    def table(self) -> pd.DataFrame:
        """Return the scores."""
        return as_frame(scores_table(self.result))

    @property
    def subgroups(self) -> pd.DataFrame:
        """Return the scores in each subgroup. The table is empty without `by`."""
        return as_frame(subgroup_table(self.result.subgroups, self.result.classes, self.result.positive))

    @property
    def sweep(self) -> pd.DataFrame:
        """Return the scores at each level of noise. The table is empty without a sweep."""
        return as_frame(sweep_table(self.result))

    @property
    def robustness(self) -> pd.DataFrame:
        """Return each member's score at each level of a perturbation. It is empty without `robustness`."""
        return as_frame(robustness_table(self.result.robustness))

    @property
    def backend(self) -> pd.DataFrame:
        """Return the scores without noise, on the backend and mitigated. It is empty without a backend."""
        return as_frame(backend_table(self.result.backend))


class EvaluateOptions(TypedDict):
    """The keywords of `evaluate` but `dry_run`, so that a type checker sees them through its overloads."""

    out: PathText
    model: NotRequired[str | None]
    variant: NotRequired[str | None]
    sweep: NotRequired[Sweep]
    robustness: NotRequired[Sweep]
    robustness_samples: NotRequired[int | None]
    backend: NotRequired[Any]
    shots: NotRequired[int | None]
    mitigate: NotRequired[str | Iterable[str] | None]
    yes: NotRequired[bool]
    unit: NotRequired[str | None]
    columns: NotRequired[Mapping[str, str] | None]
    uncertain: NotRequired[str | None]
    by: NotRequired[str | Iterable[str] | None]
    patient_pattern: NotRequired[str | None]
    unrelated_ids: NotRequired[bool]
    skip_unreadable: NotRequired[bool]
    device: NotRequired[str]
    trust: NotRequired[bool]
    build: NotRequired[Callable[..., Any] | None]
    quiet: NotRequired[bool]


@overload
def evaluate(
    run: PathText, data: DataSource, *, dry_run: Literal[False] = False, **options: Unpack[EvaluateOptions]
) -> Evaluation: ...
@overload
def evaluate(run: PathText, data: DataSource, *, dry_run: Literal[True], **options: Unpack[EvaluateOptions]) -> str: ...
@overload
def evaluate(
    run: PathText, data: DataSource, *, dry_run: bool, **options: Unpack[EvaluateOptions]
) -> Evaluation | str: ...
def evaluate(
    run: PathText,
    data: DataSource,
    *,
    out: PathText,
    model: str | None = None,
    variant: str | None = None,
    sweep: Sweep = False,
    robustness: Sweep = False,
    robustness_samples: int | None = None,
    backend: Any = None,
    shots: int | None = None,
    mitigate: str | Iterable[str] | None = None,
    yes: bool = False,
    unit: str | None = None,
    columns: Mapping[str, str] | None = None,
    uncertain: str | None = None,
    by: str | Iterable[str] | None = None,
    patient_pattern: str | None = None,
    unrelated_ids: bool = False,
    skip_unreadable: bool = False,
    device: str = "cpu",
    trust: bool = False,
    build: Callable[..., Any] | None = None,
    dry_run: bool = False,
    quiet: bool = False,
) -> Evaluation | str:
    """Score a run's model on labelled data, less its training patients, copies of its images, and their groups.

    If the data is the run's own, each image is scored by the fold that held it out.

    Args:
        run: A run folder, or a copy of its `model` folder.
        data: Labelled images, in any form that `train` takes.
        out: The folder for `evaluation.html`, `evaluation.json` and `evaluation.csv`.
        model: One of the run's models or controls. By default it is the quantum model.
        variant: One of the run's variants, if it has several.
        sweep: True for every kind of noise that suits the circuit, or each kind's levels.
        robustness: True to score the model and its controls under every perturbation, or the levels of some of "blur",
            "noise", "contrast", "jpeg", "fgsm" and "pgd".
        robustness_samples: The samples to perturb. By default they have 1,000 images, or 100 if there is a backbone.
        backend: A name such as "qiskit:fake_manila", a PennyLane device or a Qiskit Estimator to run the circuits on.
        shots: The shots for each circuit on the backend, 4,096 by default.
        mitigate: "none", "readout", "zne" or "adapt", or several, to score beside the backend's raw values. By default
            it is "adapt", or "readout" for a `model` folder without its run.
        yes: Whether to send circuits to a backend that is not local without asking.
        unit: What gets one prediction. By default it is what did in training.
        columns: The heading of a label table's column for each role. By default they are the run's, where it has them.
        uncertain: As for `train`. By default it is the run's choice.
        by: The columns of the table, or elements of DICOM headers, by whose subgroups to score, such as "site,sex".
        patient_pattern: A regular expression whose first group takes the patient from each image's path.
        unrelated_ids: Whether a patient ID here and the same one in training are different people.
        skip_unreadable: Whether to leave out unreadable images and incomplete cases.
        device: Where PyTorch computes, such as "cpu" or "cuda".
        trust: Whether to run the Python code of layers that the model's author wrote.
        build: The function that the model was trained from, to use in place of the stored one.
        dry_run: Whether to stop after counting the samples, circuits and shots.
        quiet: Whether to print nothing.

    Returns:
        The `Evaluation`, or for a dry run a sentence on what would be done.

    Examples:
        >>> import quanvex as qx
        >>> evaluation = qx.evaluate("runs/first", "scans/", sweep={"shots": [10]}, out="runs/shots", quiet=True)
        >>> [point.level for point in evaluation.result.sweep]
        [None, 10]
    """
    reporter, folder = Reporter(quiet=quiet), Path(out).expanduser()
    perturbations = checked_perturbations(robustness)
    if not perturbations and robustness_samples is not None:
        raise QuanvexError(f"{option('robustness_samples')} is for {option('robustness')}.")
    if (folder / _MEASUREMENTS).exists():
        raise QuanvexError(f"{folder} holds a backend's measurements, which are never replaced. Choose a new folder.")
    outputs = Outputs(folder)
    for name, opening in (_OPENINGS if backend is None else _OPENINGS | _OPENINGS_FOR_A_BACKEND).items():
        outputs.require_replaceable(name, opening)
    ledger = open_ledger(backend, shots, mitigate, folder / "unfinished", reporter)
    methods = None if mitigate is None else checked_methods(mitigate)
    trained = load(run, model=model, variant=variant, device=device, trust=trust, build=build)
    noisy = noisy_networks(trained, sweep)
    if ledger:
        trained.saved.require_circuits()
    options = DataOptions.of(patient_pattern=patient_pattern, unit=unit, columns=columns, uncertain=uncertain)
    options, reading = options.after(trained.saved.labelling), trained.saved.reading.as_unit(options.unit)
    dataset = load_dataset(data, options, reading=reading, classes=trained.classes, reporter=reporter)
    scorer = Scorer(trained, dataset.readable(skip=skip_unreadable), skip=skip_unreadable, unrelated_ids=unrelated_ids)
    for hint in scorer.samples.dataset.hints:
        reporter.say(f"Note: {hint}")
    subgroups = read_subgroups(scorer.samples.dataset, scorer.samples.table, checked_by(by))
    job = BackendJob(scorer, ledger, methods) if ledger else None
    test = None
    if perturbations:
        members = with_its_controls(trained, trust=trust, build=build)
        test = RobustnessTest(scorer, members, perturbations, robustness_samples)
    work = " ".join([f"{scorer.scored.sum():,} samples to score.", *(str(part) for part in (test, job) if part)])
    if dry_run:
        return work
    reporter.say(work)
    if job:
        job.require_consent(yes=yes)

    private_folder(folder)
    result, predictions = run_evaluation(scorer, noisy, job, test, subgroups, reporter)
    outputs.write("evaluation.csv", as_csv(predictions))
    outputs.write("evaluation.json", as_json(result.as_dict()))
    page = outputs.write("evaluation.html", evaluation_page(result))
    if job:
        outputs.write("backend.csv", as_csv(as_numbers(backend_table(result.backend))))
        outputs.write("circuits.csv", as_csv(compiled_table(result.backend)))
        job.keep_measurements(folder / _MEASUREMENTS)
    return Evaluation(page, result, predictions)
