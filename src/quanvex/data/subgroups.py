"""Each sample's site, sex, age or any other trait, from the label table or from DICOM headers."""

import itertools
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import date

import numpy as np
import pandas as pd

from quanvex.data.dataset import Dataset
from quanvex.data.decoding import in_parallel
from quanvex.data.entries import natural_order, one_spelling, tidy
from quanvex.data.headings import plain
from quanvex.data.sheets import TableSource, require_legible
from quanvex.data.tables import columns_of
from quanvex.errors import QuanvexError, listing, option
from quanvex.images import dicom_keyword, read_attributes

UNKNOWN = "unknown"

# For each short name: the other headings that it stands for, and its element in a DICOM header.
_SHORT_NAMES = {
    "site": ("(site|hospital|cent(re|er)|institution)(id|name)?", "InstitutionName"),
    "sex": ("(patient)?(sex|gender)", "PatientSex"),
    "age": ("(patient)?age(years?|inyears|approx|y)?", "PatientAge"),
    "scanner": ("scanner(model)?", "ManufacturerModelName"),
    "view": ("view(position)?", "ViewPosition"),
}
_OWN_COLUMNS = ("fold", "split", "modality")
_NOT_GIVEN = re.compile(r"|n/?a|nan|none|null|unk(nown)?|[-?.]+", re.IGNORECASE)
_SEXES = {"m": "male", "f": "female", "male": "male", "female": "female", "o": "other"}
_CODES = re.compile(r".*(site|hospital|cent(re|er)|institution|scanner|fold|code|id)")  # whose numbers are names
_NUMBER = re.compile(r"([-+]?\d+(?:[.,]\d+)?) ?([DWMY]|years?|yrs?)?", re.IGNORECASE)
_YEARS = {"d": 1 / 365.25, "w": 7 / 365.25, "m": 1 / 12}
_MOST_LEVELS = 6  # A column with more different numbers is cut into bands.
_BANDS = 4


def checked_by(by: str | Iterable[str] | None) -> list[str]:
    """Return the names that a call gives, as a list or with commas between them."""
    if by is not None and not isinstance(by, Iterable):
        raise QuanvexError(f"Subgroups are named by their columns, such as site,sex,age, but got {by!r}.")
    names = by.split(",") if isinstance(by, str) else by or []
    return list(dict.fromkeys(filter(None, (tidy(str(name)) for name in names))))


def read_subgroups(dataset: Dataset, samples: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    """Return a column for each name, whose categories are the subgroups in their order.

    `samples` has the data set's columns. A volume or a patient has the values of its first image.
    """
    headings = list(dict.fromkeys(tidy(cell) for table in dataset.label_tables.values() for cell in table.header))
    in_table = {name: heading for name in names if (heading := _heading_for(name, headings))}
    values = {
        name: samples[plain(name)] for name in names if plain(name) in _OWN_COLUMNS and samples[plain(name)].any()
    }
    if in_table:
        columns = columns_of(dataset.label_tables, in_table.values()).reindex(samples["origin"]).fillna("")
        require_legible(TableSource("The label table", dataset.root, []), pd.unique(columns.to_numpy().ravel()))
        values |= {name: columns[heading] for name, heading in in_table.items()}
    values |= _from_headers(samples, [name for name in names if name not in values])
    if missing := [name for name in names if name not in values]:
        known = f" The table has {listing(map(repr, filter(None, headings)), 40)}." if headings else ""
        raise QuanvexError(
            f"{option('by', missing[0])}: no column of a label table has that name, and no DICOM header gives "
            f"it.{known}"
        )
    return pd.DataFrame({name: _as_subgroups(name, [tidy(cell) for cell in values[name]]) for name in names})


def _heading_for(name: str, headings: Sequence[str]) -> str | None:
    pattern, _ = _SHORT_NAMES.get(plain(name), (re.escape(plain(name)), ""))
    exact = [heading for heading in headings if plain(heading) == plain(name) != ""]
    fitting = exact or [heading for heading in headings if plain(heading) and re.fullmatch(pattern, plain(heading))]
    if name in fitting:
        return name
    if len(fitting) > 1:
        raise QuanvexError(
            f"{option('by', name)} could be the columns {listing(map(repr, fitting))}. Give one's heading."
        )
    return fitting[0] if fitting else None


def _from_headers(samples: pd.DataFrame, names: Sequence[str]) -> dict[str, pd.Series]:
    """Return the values of those of these names that some DICOM header gives."""
    paths = samples["path"][(samples["format"] == "DICOM") & (samples["status"] == "ok")].unique().tolist()
    if not (paths and names):
        return {}
    keywords = {
        name: _SHORT_NAMES[plain(name)][1] if plain(name) in _SHORT_NAMES else dicom_keyword(name) for name in names
    }
    wanted = [*dict.fromkeys([*filter(None, keywords.values()), "PatientAge", "PatientBirthDate", "StudyDate"])]
    found = pd.DataFrame(in_parallel(lambda path: read_attributes(path, wanted), paths), index=paths, columns=wanted)
    from_dates = pd.Series(list(map(_age_at, found["PatientBirthDate"], found["StudyDate"])), found.index)
    found["PatientAge"] = found["PatientAge"].where(found["PatientAge"] != "", from_dates)
    by_sample = found.reindex(samples["path"]).fillna("")
    return {name: by_sample[keyword] for name, keyword in keywords.items() if keyword and by_sample[keyword].any()}


def _age_at(birth: str, study: str) -> str:
    with suppress(ValueError):
        born, seen = date.fromisoformat(birth), date.fromisoformat(study)
        return str(seen.year - born.year - ((seen.month, seen.day) < (born.month, born.day)))
    return ""


def _as_subgroups(name: str, cells: list[str]) -> pd.Categorical:
    """Give each value one spelling, and put numbers into bands."""
    texts = pd.Series(one_spelling(UNKNOWN if _NOT_GIVEN.fullmatch(cell) else cell for cell in cells))
    if re.fullmatch(_SHORT_NAMES["sex"][0], plain(name)):
        texts = texts.str.casefold().map(_SEXES).fillna(texts)
    is_age = bool(re.fullmatch(_SHORT_NAMES["age"][0], plain(name)))
    numbers = texts.map({text: _as_number(text, is_age=is_age) for text in texts.unique()}).astype(float)
    is_known = texts != UNKNOWN
    # A few words among the numbers, such as "90+" or "newborn", stay subgroups of their own.
    are_numbers = numbers[is_known].notna().mean() > 0.8 and not _CODES.fullmatch(plain(name))
    order = []
    if are_numbers and (numbers.nunique() > _MOST_LEVELS):
        edges = _band_edges(numbers.dropna().to_numpy())
        order = _band_names(edges)
        bands = np.array(order, object)[np.searchsorted(edges, numbers.fillna(0), side="right")]
        texts = texts.where(numbers.isna(), bands)
    others = sorted(set(texts) - {*order, UNKNOWN}, key=natural_order)
    return pd.Categorical(texts, [*order, *others, UNKNOWN]).remove_unused_categories()


def _as_number(text: str, *, is_age: bool) -> float | None:
    """Read a number with either decimal mark. An age may have DICOM's unit, as in `058Y` or `006M`."""
    match = _NUMBER.fullmatch(text)
    if not match or (match[2] and not is_age):
        return None
    return float(match[1].replace(",", ".")) * _YEARS.get((match[2] or "y")[0].lower(), 1)


def _band_edges(numbers: np.ndarray) -> np.ndarray:
    """Return round numbers near the quartiles."""
    quartiles = np.quantile(numbers, np.arange(1, _BANDS) / _BANDS)
    spread = (quartiles[-1] - quartiles[0]) or np.ptp(numbers)
    decade = 10 ** np.floor(np.log10(spread / 2))
    step = max(size * decade for size in (1, 2, 5) if size * decade <= spread / 2 * (1 + 1e-9))
    edges = np.unique(np.round(np.round(quartiles / step) * step, 12))
    inside = edges[(edges > numbers.min()) & (edges <= numbers.max())]
    return inside if len(inside) else np.unique(numbers)[1:2]


def _band_names(edges: np.ndarray) -> list[str]:
    """Name the bands. The outer ones are open, so that they give away nobody's value."""
    between = [f"{low:g} to under {high:g}" for low, high in itertools.pairwise(edges)]
    return [f"under {edges[0]:g}", *between, f"{edges[-1]:g} and over"]
