"""A run's private record of its samples: names, groups, folds, and thumbnails of those that it learned from."""

import json
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd

from quanvex.arrays import damaged
from quanvex.data.cache import is_cached, store
from quanvex.data.samples import Samples
from quanvex.data.signatures import signatures
from quanvex.data.splits import Splits
from quanvex.data.thinning import thinned
from quanvex.errors import QuanvexError
from quanvex.files import as_json, write
from quanvex.models.saved import save_signatures

EXAMPLES = 200
_TO_DECODE = ["path", "frame", "view", "depth", "modality", "format"]

Folds = dict[str, dict[str, list[int]]]  # for each fold by its name, the rows of "train", "val" and "test"


class StoredSamples:
    """The files in `tasks/` that say which samples a run has, and the hashes of them in `model/`."""

    def __init__(self, tasks: Path, models: Path) -> None:
        self._table, self._thumbnails, self._models = tasks / "samples.json", tasks / "thumbnails.npy", models
        self._subgroups = tasks / "subgroups.json"
        self._examples = tasks / "examples.json"

    def save(self, samples: Samples, splits: Splits) -> None:
        """Keep the samples and their folds, and what `evaluate` needs to recognise those that were learned from."""
        columns = {name: samples.table[name].tolist() for name in ("image", "patient")}
        numbers = {"label": samples.labels, "group": samples.groups, "family": samples.families}
        columns |= {name: values.tolist() for name, values in numbers.items()}
        folds = {
            fold.name: {part: getattr(fold, part).tolist() for part in ("train", "val", "test")}
            for fold in splits.folds
        }
        if not samples.reading.format_1 or self.table() is None:  # Format 1 knows its data by the first names.
            write(self._table, as_json({"samples": columns, "folds": folds}))
        tested = np.unique(np.concatenate([fold.test for fold in splits.folds]))
        instances = thinned(samples.bags.instances_of(tested), EXAMPLES)
        examples = {name: samples.images_of(name, instances) for name in samples.modalities or [""]}
        places = {name: images[_TO_DECODE].astype({"path": str}).to_dict("list") for name, images in examples.items()}
        write(self._examples, as_json(places))
        learned = samples.thumbnails(_learned(folds))
        save_signatures(self._models, signatures(learned))
        if not is_cached(self._thumbnails):
            store(self._thumbnails, learned)

    def load(self) -> tuple[pd.DataFrame, Folds]:
        try:
            stored = json.loads(self._table.read_bytes())
            return pd.DataFrame(stored["samples"]), stored["folds"]
        except (OSError, ValueError) as error:
            raise damaged(self._table) from error

    def examples(self) -> dict[str, pd.DataFrame]:
        """Return by modality where some of the test images lay when the run last trained. Earlier runs have none."""
        if not self._examples.exists():
            return {}
        try:
            tables = {name: pd.DataFrame(images) for name, images in json.loads(self._examples.read_bytes()).items()}
            return {name: images.assign(path=images["path"].map(Path)) for name, images in tables.items()}
        except (OSError, ValueError, KeyError, AttributeError) as error:
            raise damaged(self._examples) from error

    def save_subgroups(self, subgroups: pd.DataFrame) -> bool:
        """Keep each sample's subgroups, and say whether they differ from those kept before."""
        columns = {
            name: {"names": values.cat.categories.tolist(), "codes": values.cat.codes.tolist()}
            for name, values in subgroups.items()
        }
        content = as_json(columns).encode()
        if self._subgroups.is_file() and self._subgroups.read_bytes() == content:
            return False
        write(self._subgroups, content)
        return True

    def subgroups(self) -> pd.DataFrame:
        """Return a column for each `--by` that the run was given."""
        if not self._subgroups.exists():
            return pd.DataFrame()
        try:
            stored = json.loads(self._subgroups.read_bytes()).items()
            return pd.DataFrame(
                {name: pd.Categorical.from_codes(kept["codes"], kept["names"]) for name, kept in stored}
            )
        except (OSError, ValueError, KeyError, AttributeError) as error:
            raise damaged(self._subgroups) from error

    def are_named_otherwise(self, samples: Samples) -> bool:
        """Say whether the stored samples have other file names or patient IDs than these, or none are stored."""
        stored, names = self.table(), ["image", "patient"]
        return stored is None or stored[names].to_numpy().tolist() != samples.table[names].to_numpy().tolist()

    def table(self) -> pd.DataFrame | None:
        """Return the samples, or None if their file is missing or damaged: the training command writes it again."""
        with suppress(QuanvexError):
            return self.load()[0]
        return None

    def learned_rows(self) -> list[int]:
        """Return the samples on which some fold trained or validated."""
        return _learned(self.load()[1])

    def learned_patients(self) -> list[str]:
        samples, folds = self.load()
        return sorted(set(samples["patient"].iloc[_learned(folds)]) - {""})

    def learned_thumbnails(self) -> np.ndarray | None:
        """Return the thumbnails of those samples, or None if the folder has none."""
        if not self._thumbnails.exists():
            return None
        if not is_cached(self._thumbnails):
            raise damaged(self._thumbnails)
        return np.load(self._thumbnails)


def _learned(folds: Folds) -> list[int]:
    return sorted({row for fold in folds.values() for row in fold["train"] + fold["val"]})
