"""Options that several commands share, and their parsing."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from quanvex.errors import QuanvexError

Data = Annotated[
    str,
    Argument(
        metavar="DATA",
        help="Class folders, a label table, a folder with labels.csv or figshare .mat files, a MedMNIST .npz, "
        "or a public set's name.",
    ),
]
Run = Annotated[Path, Argument(metavar="RUN", help="A folder that `quanvex train` wrote.")]
ModelChoice = Annotated[str | None, Option("--model", help="One of the run's models or controls.")]
Variant = Annotated[str | None, Option(help="One of the run's settings, as in the variant column.")]
Device = Annotated[str, Option(help="cpu, cuda, cuda:1, ...")]
PatientPattern = Annotated[
    str | None,
    Option(metavar="REGEX", help="Take the patient from each image's path: the first group of this pattern."),
]
WindowText = Annotated[
    str | None,
    Option(
        "--window",
        metavar="CENTRE,WIDTH",
        help="CT window in Hounsfield units, such as -600,1500; chosen from the data if left out.",
    ),
]
Recipe = Annotated[
    str | None,
    Option("--model", help="A recipe from `quanvex models`, or a .py file with your own model; hybrid if left out."),
]
Name = Annotated[str | None, Option(metavar="TEXT", help="What tables and figures call the model.")]
Positive = Annotated[
    str | None,
    Option(metavar="CLASS", help="The class to detect, or the one finding of several to tell from the rest."),
]
Unit = Annotated[
    str | None, Option(help="What gets one prediction: image, volume or patient. It suits the data or run if left out.")
]
Columns = Annotated[
    list[str] | None,
    Option("--column", metavar="ROLE=HEADING", help="A table's column, such as label=pathology; repeat for more."),
]
Uncertain = Annotated[
    str | None, Option(help="Rows whose finding is uncertain, such as -1: positive, negative or skip.")
]
By = Annotated[
    list[str] | None, Option(metavar="COLUMNS", help="Subgroups from the table or DICOM headers, such as site,sex,age.")
]
Margin = Annotated[
    float | None,
    Option(metavar="POINTS", help="Two models within so much balanced accuracy are equivalent; 2 if left out."),
]
Seeds = Annotated[str, Option(help="Seeds to train with. A verdict needs three.")]
Protocol = Annotated[str, Option(help="honest, or paper for the paper's own split by image.")]
Shots = Annotated[int | None, Option(help="For each circuit on the backend; 4,096 if left out.")]
AnswerAll = Annotated[bool, Option("--answer-all", help="Answer even for blank and unfamiliar images.")]
Yes = Annotated[bool, Option("--yes", help="Send circuits to a backend that is not local without asking.")]
Trust = Annotated[bool, Option("--trust", help="Run the Python code of layers that the model's author wrote.")]
Assignments = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="A setting; repeat for more.")]
Config = Annotated[Path | None, Option(metavar="FILE.toml", help="Settings from a file.")]
CircuitFile = Annotated[str | None, Option(metavar="FILE", help="Your circuit, as .json or .py.")]
Jobs = Annotated[int | None, Option(help="Tasks to run at a time; one for each core if left out.")]
Cluster = Annotated[str | None, Option(metavar="ADDRESS", help="Run the tasks on this Dask scheduler's workers.")]
Folds = Annotated[int | None, Option(help="Cross-validate with this many folds, whatever DATA supplies.")]
DryRun = Annotated[bool, Option("--dry-run", help="Show the splits and an estimate, and train nothing.")]
UnrelatedIds = Annotated[
    bool, Option("--unrelated-ids", help="The same patient ID in this data and in training is not the same person.")
]
Skip = Annotated[bool, Option("--skip-unreadable", help="Leave out unreadable images and incomplete cases.")]


def parse_columns(assignments: list[str] | None) -> dict[str, str] | None:
    columns: dict[str, str] = {}
    for assignment in assignments or []:
        role, equals, heading = assignment.partition("=")
        if not (equals and heading.strip()) or columns.setdefault(role.strip().casefold(), heading) != heading:
            raise QuanvexError(f"--column takes one heading for a role, as in label=pathology, but got {assignment!r}.")
    return columns or None


def parse_by(lists: list[str] | None) -> str:
    return ",".join(lists or [])


def parse_window(text: str | None) -> tuple[float, float] | None:
    if text is None:
        return None
    try:
        centre, width = map(float, text.split(","))
    except ValueError:
        raise QuanvexError(f"--window takes a centre and a width, such as -600,1500, but got {text!r}.") from None
    return centre, width


def parse_shares(text: str | None) -> list[float] | None:
    if text is None:
        return None
    try:
        shares = [
            float(share.removesuffix("%")) / (100 if "%" in share else 1) for share in text.replace(",", " ").split()
        ]
    except ValueError:
        shares = []
    if not shares or not all(0 < share <= 1 for share in shares):
        raise QuanvexError(f"--train-share takes shares above 0 and up to 1, such as 0.1,0.25,0.5,1, but got {text!r}.")
    return shares


def parse_seeds(text: str) -> list[int]:
    try:
        return [int(seed) for seed in text.replace(",", " ").split()]
    except ValueError:
        raise QuanvexError(f"--seeds takes whole numbers, such as 0,1,2, but got {text!r}.") from None
