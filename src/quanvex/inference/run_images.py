"""Some of a run's own images: to adapt its model to a device, and to try a compact export on."""

import numpy as np
from torch import Tensor

from quanvex.data.thinning import thinned
from quanvex.errors import QuanvexError
from quanvex.inference.predictor import Predictor
from quanvex.inference.scoring import Scorer
from quanvex.models.network import as_tensor
from quanvex.study.stored_samples import EXAMPLES


class TrainingImages:
    """They are read from the data if that is the run's own. Otherwise the run's thumbnails of them are enlarged."""

    def __init__(self, scorer: Scorer, most: int) -> None:
        self._predictor, self._samples, stored = (
            scorer.predictor,
            scorer.run_samples,
            scorer.predictor.run_folder.samples,
        )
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
            return _enlarged(predictor, self._thumbnails[rows])
        decoded = predictor.decode([self._samples.images_of(modality) for modality in predictor.modalities], rows)
        if decoded.failures:
            raise QuanvexError(f"A training image cannot be read: {next(iter(decoded.failures.values()))}.")
        return [as_tensor(batch).to(predictor.device) for batch in decoded.pixels]


def examples(predictor: Predictor) -> tuple[list[Tensor], bool]:
    """Return some of the run's test images for each branch. If they are gone, return thumbnails, and say so."""
    stored = predictor.run_folder.samples
    if tables := stored.examples():
        images = [tables[modality] for modality in predictor.modalities]
        decoded = predictor.decode(images, range(len(images[0])))
        if not decoded.failures:
            return [as_tensor(batch).to(predictor.device) for batch in decoded.pixels], False
    thumbnails = stored.learned_thumbnails()
    if thumbnails is None:
        raise QuanvexError("A compact export is tried on the run's images, so give the whole run folder.")
    return _enlarged(predictor, thumbnails[thinned(np.arange(len(thumbnails)), EXAMPLES)]), True


def _enlarged(predictor: Predictor, thumbnails: np.ndarray) -> list[Tensor]:
    small = thumbnails["pixels"].astype(np.float32) / 255
    by_branch = [np.stack(list(map(branch.preprocessing, small))) for branch in predictor.saved.plan.branches]
    return [as_tensor(pixels).to(predictor.device) for pixels in by_branch]
