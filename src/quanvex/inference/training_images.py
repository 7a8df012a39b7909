"""Some of each fold's training images, from which a model is adapted to a device."""

import numpy as np
from torch import Tensor

from quanvex.errors import QuanvexError
from quanvex.inference.scoring import Scorer
from quanvex.models.network import as_tensor


class TrainingImages:
    """They are read from the data if that is the run's own. Otherwise the run's thumbnails of them are enlarged."""

    def __init__(self, scorer: Scorer, most: int) -> None:
        self._predictor, self._samples, stored = scorer.predictor, scorer.run_samples, scorer.run_folder.samples
        self._thumbnails = stored.learned_thumbnails() if self._samples is None else None
        self._rows = []
        if self._samples is not None:
            self._rows = [self._samples.bags.instances_of(fold["train"]) for fold in stored.load()[1].values()]
        elif self._thumbnails is not None:
            self._rows = [np.arange(len(self._thumbnails))] * self._predictor.saved.folds
        self._rows = [np.sort(np.random.default_rng(0).permutation(rows)[:most]) for rows in self._rows]

    @property
    def counts(self) -> list[int]:
        """Return their number in each fold. The list is empty for a `model` folder without its run."""
        return [len(rows) for rows in self._rows]

    def of_fold(self, fold: int) -> list[Tensor]:
        """Return them for each branch, as the network takes them."""
        predictor, rows = self._predictor, self._rows[fold]
        if self._samples is None:
            assert self._thumbnails is not None
            small = self._thumbnails["pixels"][rows].astype(np.float32) / 255
            pixels = [np.stack(list(map(branch.preprocessing, small))) for branch in predictor.saved.plan.branches]
        else:
            decoded = predictor.decode([self._samples.images_of(modality) for modality in predictor.modalities], rows)
            if decoded.failures:
                raise QuanvexError(f"A training image cannot be read: {next(iter(decoded.failures.values()))}.")
            pixels = decoded.pixels
        return [as_tensor(batch).to(predictor.device) for batch in pixels]
