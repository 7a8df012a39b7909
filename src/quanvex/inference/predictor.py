"""The one way to run a trained network: for `predict`, for `evaluate` and for heat maps."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from quanvex.data.bags import Bags
from quanvex.data.cache import shards
from quanvex.data.decoding import decode_in_parallel, frames_of
from quanvex.inference import explain
from quanvex.inference.layer_cam import transformer_of
from quanvex.models.compiled import compiled_backbones, with_stand_ins
from quanvex.models.familiarity import status_of_sample
from quanvex.models.network import Network, as_tensor, joined
from quanvex.models.saved import SavedModel
from quanvex.nn.swapping import circuit_layers
from quanvex.study.folder import RunFolder
from quanvex.training.devices import faithful_arithmetic
from quanvex.training.instances import pooled, shares_of, telling_class

SMALL_BATCH = 8  # It suits a backbone on a CPU, and keeps the maps of any convolution small.


@dataclass(frozen=True, eq=False)
class DecodedImages:
    """Some instances' preprocessed images, and why each of the others could not be read."""

    rows: list[int]
    pixels: list[np.ndarray]  # for each branch, one image for each of `rows`
    failures: dict[int, str]


@dataclass(frozen=True, eq=False)
class Answers:
    """What some copies of a network make of some samples."""

    by_fold: np.ndarray  # probabilities, as (networks, folds, samples, classes)
    instance_logits: np.ndarray  # (instances, classes), of the first network and as the mean over its folds
    bags: Bags
    failures: dict[int, str]  # why a sample, by its place, has no answer
    statuses: np.ndarray  # for each sample, whether it is familiar, unfamiliar or blank

    @property
    def probabilities(self) -> np.ndarray:
        """Return the mean over the folds, as (networks, samples, classes)."""
        return self.by_fold.mean(1)

    def disagreement(self, predicted: np.ndarray) -> np.ndarray:
        """Return the standard deviation, over the first network's folds, of each predicted class's probability."""
        return self.by_fold[0][:, np.arange(len(predicted)), predicted].std(0, ddof=1)


class Predictor:
    """A saved model with its network. Any code of the model's own layers must have been admitted."""

    def __init__(self, saved: SavedModel, folder: Path, device: torch.device, beside: "Predictor | None" = None):
        """Build the network. Any stage that the model `beside` it has too is the very same module in both."""
        self.saved, self.folder, self.device = saved, folder, device
        self.network = saved.network(folder).to(device)
        self.modalities = [branch.modality for branch in saved.plan.branches]
        self._stages: dict[str, nn.Module] = beside._stages if beside else {}  # by the name of their weights
        self._stand_ins: dict[nn.Module, nn.Module] = beside._stand_ins if beside else {}
        for path, stem in saved.weight_files.items():
            self.network.set_submodule(path, self._stages.setdefault(stem, self.network.get_submodule(path)))
        for frozen, branch in zip(self.network.frozen, saved.plan.branches, strict=True):
            self._stand_ins.update(compiled_backbones(frozen, branch.precision, device) | self._stand_ins)

    @property
    def run_folder(self) -> RunFolder:
        """Return the run around the model's folder. It need not exist."""
        own = self.folder.resolve()
        run = RunFolder(own.parent)
        return run if run.models == own else RunFolder(own)  # A copy beside a run's own `model/` is not that run's.

    def heat_maps(self, images: Sequence[Tensor], classes: Tensor, folds: Sequence[int] = ()) -> list[Tensor]:
        """Return what `explain.heat_maps` does, through the compiled backbones unless it needs their gradients."""
        if transformer_of(self.network):
            return explain.heat_maps(self.network, images, classes, folds)
        memo: dict[int, Any] = {id(self.network.folds): self.network.folds}  # `deepcopy` takes these as they are.
        memo |= {id(stage): with_stand_ins(stage, self._stand_ins) for stage in self.network.frozen}
        return explain.heat_maps(copy.deepcopy(self.network, memo), images, classes, folds)

    def decode(self, images: Sequence[pd.DataFrame], rows: Sequence[int] | np.ndarray) -> DecodedImages:
        """Read these rows of `images`, which has for each branch a table with each instance's image."""
        by_branch = []
        for table, branch in zip(images, self.saved.plan.branches, strict=True):
            chosen = table.iloc[rows]
            if branch.modality:  # The modality decides the CT window.
                chosen = chosen.assign(modality=branch.modality)
            by_branch.append(decode_in_parallel(frames_of(chosen, self.saved.reading), branch.preprocessing))
        failures, readable = {}, []
        for place, row in enumerate(rows):
            reasons = [reason for decoded in by_branch if isinstance(reason := decoded[place], str)]
            if reasons:
                failures[int(row)] = reasons[0]
            else:
                readable.append(place)
        pixels = [np.array([decoded[place] for place in readable]) for decoded in by_branch]
        return DecodedImages([int(rows[place]) for place in readable], pixels, failures)

    def batches(self, decoded: DecodedImages, size: int = SMALL_BATCH) -> Iterator[tuple[list[int], list[Tensor]]]:
        """Yield some rows at a time, with their images for each branch as the network takes them."""
        for start in range(0, len(decoded.rows), size):
            images = [as_tensor(pixels[start : start + size]).to(self.device) for pixels in decoded.pixels]
            yield decoded.rows[start : start + size], images

    def probabilities(self, images: Sequence[Tensor], folds: Sequence[int] | None = None) -> np.ndarray:
        """Return the mean probabilities (images, classes) of these folds' models, or of all, image by image."""
        chosen = range(self.saved.folds) if folds is None else folds
        logits = self.logits([self.network], images, chosen)
        return self.calibrated(logits, Bags.of_one(len(images[0])), chosen)[0].mean(0)

    def answer(
        self,
        networks: Sequence[Network],
        images: Sequence[pd.DataFrame],
        instances: np.ndarray,
        bags: Bags,
        folds: Sequence[int],
        batch_size: int = SMALL_BATCH,
    ) -> Answers:
        """Answer for the samples that these rows of `images` make up, with copies that have other circuit layers.

        Each circuit layer is called once for each batch, which is what a backend's measurements rely on.
        """
        logits = torch.zeros(len(networks), len(folds), len(instances), len(self.saved.classes), device=self.device)
        places, failures = {row: place for place, row in enumerate(instances.tolist())}, dict[int, str]()
        statuses = torch.zeros(len(instances), dtype=torch.long)
        for shard in shards(len(instances)):
            decoded = self.decode(images, instances[shard])
            for row, reason in decoded.failures.items():
                failures.setdefault(int(bags.owners[places[row]]), reason)
            for rows, batch in self.batches(decoded, batch_size):
                chosen = [places[row] for row in rows]
                statuses[chosen] = self.network.statuses(batch, folds).cpu()
                logits[:, :, chosen] = self.logits(networks, batch, folds)
        if not bags.are_single:
            statuses = torch.cat([status_of_sample(of_sample) for of_sample in statuses.split(bags.sizes.tolist())])
        by_fold, instance_logits = self.calibrated(logits, bags, folds), logits[0].mean(0).cpu().numpy()
        return Answers(by_fold, instance_logits, bags, failures, statuses.numpy())

    def top_instances(self, answers: Answers, predicted: np.ndarray) -> np.ndarray:
        """Return for each sample the place among all the instances of the one that tells most."""
        classes, bags = self.saved.classes, answers.bags
        positive = classes.index(self.saved.positive) if self.saved.positive else None
        tops = []
        for start, size, label in zip(bags.starts, bags.sizes, predicted, strict=True):
            logits = answers.instance_logits[start : start + size]
            tops.append(start + shares_of(logits, telling_class(label, positive, len(classes))).argmax())
        return np.array(tops)

    @torch.no_grad()
    def logits(self, networks: Sequence[Network], images: Sequence[Tensor], folds: Sequence[int]) -> Tensor:
        """Return (networks, folds, instances, classes)."""
        shared = _SharedWork(images, self._stand_ins)
        with faithful_arithmetic(self.device):
            return torch.stack([shared.logits(network, images, folds) for network in networks]).float()

    def calibrated(self, logits: Tensor, bags: Bags, folds: Sequence[int]) -> np.ndarray:
        """Pool each fold's logits by sample, and return probabilities as (networks, folds, samples, classes)."""
        calibrations = [self.network.fold(number).classifier.calibration for number in folds]
        by_network = []
        for by_fold in logits:
            pairs = zip(calibrations, by_fold, strict=True)
            by_network.append(torch.stack([calibration(pooled(of_fold, bags)) for calibration, of_fold in pairs]))
        return torch.stack(by_network).cpu().numpy()


@torch.no_grad()
def logits_side_by_side(
    predictors: Sequence[Predictor], images: Sequence[Sequence[Tensor]], folds: Sequence[int]
) -> Tensor:
    """Return (models, folds, instances, classes) for models that were opened beside each other, each on its images."""
    shared = _SharedWork([batch for batches in images for batch in batches], predictors[0]._stand_ins)
    with faithful_arithmetic(predictors[0].device):
        pairs = zip(predictors, images, strict=True)
        return torch.stack([shared.logits(predictor.network, batches, folds) for predictor, batches in pairs]).float()


class _SharedWork:
    """The work that copies of a network have in common: their layers up to the first circuit, run in small batches.

    The copies hold the very same modules there, so a result is known by the identities of its input and its layers.
    """

    def __init__(self, images: Sequence[Tensor], stand_ins: Mapping[nn.Module, nn.Module]) -> None:
        self._stand_ins = stand_ins
        self._results: dict[tuple[int | str, ...], Tensor] = {(id(batch),): batch for batch in images}

    def logits(self, network: Network, images: Sequence[Tensor], folds: Sequence[int]) -> Tensor:
        """Return one copy's logits, as (folds, instances, classes)."""
        features = [self._through(frozen, batch) for frozen, batch in zip(network.frozen, images, strict=True)]
        by_fold = []
        for fold in map(network.fold, folds):
            fronts = [self._through(tuned, part) for tuned, part in zip(fold.tuned, features, strict=True)]
            fitted = self._through(fold.classifier.fitted, self._join(fronts))
            by_fold.append(self._through(fold.classifier.head, fitted))
        return torch.stack(by_fold)

    def _through(self, stage: nn.Module, inputs: Tensor) -> Tensor:
        """Return what a stage of layers makes of `inputs`."""
        stage = with_stand_ins(stage, self._stand_ins)
        if not self._is_shared(inputs):
            return stage(inputs.clone())  # A layer may work in place, and other folds need the same inputs.
        first_circuit = next((place for place, layer in enumerate(stage) if circuit_layers(layer)), len(stage))
        classical, rest = stage[:first_circuit], stage[first_circuit:]
        key = (id(inputs), *map(id, classical))
        if key not in self._results:
            self._results[key] = torch.cat([classical(batch.clone()) for batch in inputs.split(SMALL_BATCH)])
        return rest(self._results[key].clone()) if len(rest) else self._results[key]

    def _join(self, features: Sequence[Tensor]) -> Tensor:
        """Join the branches' features."""
        if not all(map(self._is_shared, features)):
            return joined(features)
        return self._results.setdefault(("joined", *map(id, features)), joined(features))

    def _is_shared(self, tensor: Tensor) -> bool:
        return any(tensor is result for result in self._results.values())
