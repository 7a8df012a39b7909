"""Find a label table's header row, and which column is which."""

import re
from collections.abc import Sequence
from pathlib import Path

from quanvex.data.entries import split_named, tidy
from quanvex.data.sheets import Grid, readings
from quanvex.errors import QuanvexError, listing

_ID = "(id|ids|uid|identifier|key|hash|no|nr|num|number|code)"
_PERSON = "(patient|subject|participant|person)"
# Patterns for a heading without case, spaces or punctuation. The first that any heading matches decides.
_HEADINGS = {
    "image": [
        "image",
        "(image|img|scan|file|relative|full)?(file)?(path|name)(?<!^name)|images|img|file|files|fname",
        "(image|img|file|scan)(id|index)|scan|picture|photo|volume",
        "slice(id)?",
    ],
    "label": [
        "label",
        "labels|class|(class|label)(name|label)|category|target",
        "diagnosis|dx|finding(s|labels?)?|groundtruth|(class|label)id|tumou?rtype|y",
    ],
    "patient": [
        "patient",
        f"({_PERSON}|pat|pt|subj)s?{_ID}?|pid|mrn|idpatient",
        f".*{_PERSON}{_ID}.*|{_ID}(of)?{_PERSON}",
        "patientname",
    ],
    "fold": ["fold", f"(cv|k|test)?folds?({_ID}|index)?|cvind"],
    "split": ["split", "(data|dataset)?(split|set|subset|partition)(name)?|traintest(split)?|usage|phase"],
    "modality": ["modality"],
    "case": ["case", f"case{_ID}", f"lesion{_ID}", f"(study|exam)(instance)?{_ID}", f"series(instance)?{_ID}"],
}
_ABOUT_A_PERSON = re.compile("age|sex|gender|weight|height|birth|position|orientation|race|ethnic|bmi|smok")
_TITLE_ROWS = 50


def plain(heading: str) -> str:
    return re.sub(r"[\W_]", "", tidy(heading).casefold())


def find_header(path: Path, required: Sequence[str]) -> tuple[Grid, int, dict[str, int]]:
    """The cells, the header's row, and the place of each column that Quanvex reads."""
    grids = readings(path)
    candidates = [
        (key, row, _matches(cells)) for key, grid in grids.items() for row, cells in enumerate(grid[:_TITLE_ROWS])
    ]
    key, row, found = max(
        candidates, key=lambda c: (sum(name in c[2] for name in required), len(c[2])), default=("", 0, {})
    )
    if missing := [name for name in required if name not in found]:
        seen = listing(repr(tidy(cell)[:40]) for cell in grids[key][row]) if key else "nothing"
        raise QuanvexError(f"{path} needs a column headed {' and one headed '.join(missing)}, but has {seen}.")
    sheets = sorted({k for k, _, other in candidates if k.startswith("sheet") and set(required) <= set(other)})
    if len(sheets) > 1:
        raise QuanvexError(f"{path} has a label table on {listing(sheets)}. Keep one, or join them into one.")
    grid = grids[key]

    def holds_splits(at: int) -> bool:
        return any(split_named(cells[at]) for cells in grid[row + 1 :] if at < len(cells))

    # What a column holds decides between a fold, a split, and a word such as "phase" with another meaning.
    splits = [at for at in found.pop("split", []) if "split" in plain(grid[row][at]) or holds_splits(at)]
    if not splits and any(map(holds_splits, found.get("fold", []))):
        splits = found.pop("fold")
    found |= {"split": splits} if splits else {}
    for name, places in found.items():
        if len(places) > 1:
            rivals = listing(repr(grid[row][at]) for at in places)
            raise QuanvexError(f"{path}: the columns {rivals} could each be the {name}. Head just one {name!r}.")
    unclear = [
        cell for cell in grid[row] if re.search(_PERSON, plain(cell)) and not _ABOUT_A_PERSON.search(plain(cell))
    ]
    if unclear and "patient" not in found and "label" in required:
        raise QuanvexError(
            f"{path}: is {unclear[0]!r} the patient's ID? If so, head it 'patient'. If not, give it another name."
        )
    return grid, row, {name: places[0] for name, places in found.items()}


def _matches(cells: Sequence[str]) -> dict[str, list[int]]:
    whole = [plain(cell) for cell in cells]
    # A remark in brackets is passed over, as in "Label (0/1)", but only if no heading fits as it stands.
    bare = [
        own if _ABOUT_A_PERSON.search(own.replace("image", "")) else plain(re.sub(r"\(.*\)", "", cell))
        for cell, own in zip(cells, whole, strict=True)
    ]
    found: dict[str, list[int]] = {}
    for headings in (whole, bare):
        for name, patterns in _HEADINGS.items():
            for pattern in patterns:
                if places := [at for at, heading in enumerate(headings) if re.fullmatch(pattern, heading)]:
                    found.setdefault(name, places)
    return found
