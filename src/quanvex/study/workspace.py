"""What every task of a study works with, and where each stage finds its input."""

import json
from collections.abc import Callable, Hashable
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from quanvex.data.cache import Rows, cache_folder, shards
from quanvex.data.dataset import Dataset
from quanvex.data.preprocessing import LEVELS
from quanvex.data.splits import Splits
from quanvex.data.survey import content_key
from quanvex.files import digest
from quanvex.models.plan import Branch
from quanvex.study.folder import RunFolder
from quanvex.training.devices import uses_bfloat16

T = TypeVar("T")


def as_tensor(rows: np.ndarray) -> Tensor:
    """Cached rows as a model takes them. Pixels are the only thing that is cached as uint16."""
    return torch.from_numpy(rows * np.float32(1 / LEVELS) if rows.dtype == np.uint16 else rows)


class Workspace:
    def __init__(self, dataset: Dataset, splits: Splits, folder: RunFolder, device: torch.device) -> None:
        self.dataset, self.splits, self.folder, self.device = dataset, splits, folder, device
        data = folder.name_of(dataset)
        self.fold_keys = [digest(data, fold.fingerprint) for fold in splits.folds]
        self.caches = {part: cache_folder(part).absolute() for part in ("pixels", "features")}
        self._contents: dict[str, list[str]] = {}
        self._held: dict[str, tuple[Hashable, Any]] = {}

    def __getstate__(self) -> dict[str, Any]:
        """What a worker needs."""
        return vars(self) | {"_held": {}, "dataset": replace(self.dataset, thumbnails=np.empty(0))}

    def pixel_paths(self, branch: Branch) -> list[Path]:
        return self._paths("pixels", branch.modality, branch.preprocessing.model_dump())

    def feature_paths(self, branch: Branch) -> list[Path]:
        """The shards that the frozen layers give, which are the pixels if there are none."""
        if not branch.frozen:
            return self.pixel_paths(branch)
        bfloat16 = uses_bfloat16(self.device, branch.mixed_precision)
        made_by = branch.model_dump(include={"preprocessing", "frozen", "storage"})
        return self._paths("features", branch.modality, [made_by, bfloat16])

    def features(self, branch: Branch, slot: int = 0) -> Callable[[np.ndarray], Tensor]:
        paths = self.feature_paths(branch)
        rows = self.hold(f"rows {slot}", tuple(paths), lambda: Rows(paths))
        return lambda indices: as_tensor(rows[indices])

    def hold(self, slot: str, key: Any, make: Callable[[], T]) -> T:
        """Keep one thing per slot for the next task, which usually wants the same."""
        name = json.dumps(key, default=str)
        if self._held.get(slot, (None,))[0] != name:
            self._held.pop(slot, None)
            self._held[slot] = name, make()
        return self._held[slot][1]

    def _paths(self, part: str, modality: str, made_by: Any) -> list[Path]:
        if modality not in self._contents:
            images = self.dataset.view(modality)
            self._contents[modality] = [content_key(images[rows], self.dataset.reading) for rows in shards(len(images))]
        folder, name = self.caches[part], digest(made_by)
        return [folder / f"{digest(content, name)}.npy" for content in self._contents[modality]]
