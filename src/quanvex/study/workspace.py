"""What every task of a study works with, and where each stage finds its input."""

import json
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
import torch

from quanvex.data.cache import CachedRows, ImageCache, cache_folder, pixel_cache
from quanvex.data.samples import Samples
from quanvex.data.splits import Fold, Splits, with_share
from quanvex.data.survey import image_keys
from quanvex.files import digest
from quanvex.machine import count_cores, return_freed_memory
from quanvex.models.compiled import Precision
from quanvex.models.keys import key_form
from quanvex.models.network import as_tensor
from quanvex.models.plan import Branch
from quanvex.study.folder import RunFolder
from quanvex.training.learner import Inputs

T = TypeVar("T")


class Workspace:
    """The samples, their folds, the run folder and the cache. Each worker gets a copy."""

    def __init__(
        self, samples: Samples, splits: Splits, folder: RunFolder, device: torch.device, precision: Precision
    ) -> None:
        """`precision` is the least that all of this command's machines are fast at."""
        self._precision = precision
        self.samples, self.splits, self.folder, self.device = samples, splits, folder, device
        self.cores = count_cores()  # of the driver's machine
        data = folder.fingerprint_of(samples)
        self.fold_keys = [digest(data, fold.fingerprint) for fold in splits.folds]
        self.cache_folders = {part: cache_folder(part).absolute() for part in ("pixels", "features")}
        self._image_keys: dict[str, list[str]] = {}
        self._held: dict[str, tuple[str, Any]] = {}

    def __getstate__(self) -> dict[str, Any]:
        """Leave out what a worker does not need."""
        dataset = replace(self.samples.dataset, thumbnails=np.empty(0), label_tables={})
        return vars(self) | {"_held": {}, "samples": replace(self.samples, dataset=dataset)}

    def fold(self, number: int, share: float = 1.0) -> Fold:
        """Return a fold, with this share of its training and validation groups."""
        return with_share(self.samples, self.splits.folds[number], share)

    def image_keys(self, branch: Branch) -> list[str]:
        """Return the cache's key of the image that each instance gives this branch."""
        if branch.modality not in self._image_keys:
            images = self.samples.images_of(branch.modality)
            self._image_keys[branch.modality] = image_keys(images, self.samples.reading)
        return self._image_keys[branch.modality]

    def precision_of(self, branch: Branch) -> Precision:
        """Return the precision in which this command runs the branch's backbone, on whichever worker."""
        return self._precision if branch.precision == "bfloat16" else "float32"

    def cache_of(self, branch: Branch) -> ImageCache:
        """Return the cache of what the branch's frozen layers give, which is the pixels if it has none."""
        if not branch.frozen:
            return pixel_cache(self.cache_folders["pixels"], branch.preprocessing)
        made_by = digest(
            branch.preprocessing.model_dump(), key_form(branch.frozen), branch.storage, self.precision_of(branch)
        )
        return ImageCache(self.cache_folders["features"] / made_by)

    def cached_pixels(self, branch: Branch) -> CachedRows:
        """Return those of the branch's resized images that some other branch has had cached."""
        cache = self.cache_of(branch.changed(frozen=[]))
        return self.hold("pixels", [cache.folder, branch.modality], lambda: cache.look_up(self.image_keys(branch)))

    def features(self, branch: Branch, place: int | str = 0) -> Inputs:
        """Return the cached output of the branch's frozen layers. Those of other places stay in memory."""
        cache = self.cache_of(branch)

        def load() -> CachedRows:
            return cache.look_up(self.image_keys(branch)).hold_if_small()

        cached = self.hold(f"features {place}", [cache.folder, branch.modality], load)
        return lambda rows: as_tensor(cached[rows])

    def sees(self, branch: Branch) -> bool:
        """Say whether the cache has the output of the branch's frozen layers for every sample."""
        return not self.cache_of(branch).missing(self.image_keys(branch))

    def release(self, slot: str) -> None:
        """Give up what a slot holds, for good."""
        if slot in self._held:
            del self._held[slot]
            return_freed_memory()

    def hold(self, slot: str, key: Any, make: Callable[[], T]) -> T:
        """Keep one thing in each slot for the next task, which usually wants the same."""
        name = json.dumps(key, default=str)
        if slot not in self._held or self._held[slot][0] != name:
            self._held.pop(slot, None)  # Its memory is free before the new one is made.
            self._held[slot] = name, make()
        return self._held[slot][1]
