"""A model and its controls, run side by side on the same images."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from quanvex.data.bags import Bags
from quanvex.data.cache import shards
from quanvex.data.samples import Samples
from quanvex.errors import QuanvexError
from quanvex.inference.predictor import SMALL_BATCH, Predictor, logits_side_by_side
from quanvex.models.network import as_tensor, joined
from quanvex.training.devices import faithful_arithmetic
from quanvex.training.perturbations import ascent, wrongness

_PIXELS_FOR_GRADIENTS = 200_000  # of one batch. That is four images for a backbone, whose activations are large.

Images = Mapping[Hashable, Tensor]  # by modality and preprocessing, with a row for each instance


@dataclass(frozen=True, eq=False)
class Batch:
    """Some samples with their labels, and their images in each form that a member takes."""

    images: Images
    bags: Bags
    labels: np.ndarray

    def only(self, samples: np.ndarray) -> "Batch":
        instances = self.bags.instances_of(samples)
        images = {form: batch[instances] for form, batch in self.images.items()}
        return Batch(images, self.bags.only(samples), self.labels[samples])

    def with_images(self, changed: Images) -> "Batch":
        return Batch({**self.images, **changed}, self.bags, self.labels)


class Panel:
    """The saved members of one experiment. A front end that they share is in memory once, and runs once."""

    def __init__(self, members: Sequence[Predictor]) -> None:
        self.members = list(members)
        self._forms: list[list[Hashable]] = [
            [(branch.modality, branch.preprocessing) for branch in member.saved.plan.branches] for member in members
        ]

    def read(self, samples: Samples, rows: np.ndarray, labels: np.ndarray) -> Batch:
        """Decode the images of these samples."""
        instances, images = samples.bags.instances_of(rows), dict[Hashable, Tensor]()
        for member, forms in zip(self.members, self._forms, strict=True):
            if not images.keys() >= set(forms):
                decoded = member.decode([samples.images_of(modality) for modality in member.modalities], instances)
                if decoded.failures:
                    raise QuanvexError(f"An image can no longer be read: {next(iter(decoded.failures.values()))}.")
                images |= {
                    form: as_tensor(pixels).to(member.device)
                    for form, pixels in zip(forms, decoded.pixels, strict=True)
                }
        return Batch(images, samples.bags.only(rows), labels[rows])

    def probabilities(self, batch: Batch, folds: Sequence[int], places: Sequence[int] | None = None) -> np.ndarray:
        """Return (members, samples, classes), as the mean of these folds: for all members, or those in `places`."""
        places = range(len(self.members)) if places is None else places
        members, logits = [self.members[place] for place in places], []
        for shard in shards(batch.bags.instances):
            images = {form: rows[shard] for form, rows in batch.images.items()}
            inputs = [[images[form] for form in self._forms[place]] for place in places]
            logits.append(logits_side_by_side(members, inputs, folds))
        by_member = zip(members, torch.cat(logits, 2), strict=True)
        return np.stack([member.calibrated(found[None], batch.bags, folds)[0].mean(0) for member, found in by_member])

    def ascent(self, place: int, batch: Batch, folds: Sequence[int]) -> Images:
        """Return the signs of the change of each image that most misleads one member. Each slice is taken alone."""
        member, forms = self.members[place], list(dict.fromkeys(self._forms[place]))
        prevalence = member.saved.prevalence or [1.0]

        def signs_for(rows: Tensor) -> list[Tensor]:
            def loss_of(images: Sequence[Tensor]) -> Tensor:
                features = member.network.features(*(images[forms.index(form)].clone() for form in self._forms[place]))
                by_fold = []
                for fold in map(member.network.fold, folds):
                    fronts = joined([tuned(part.clone()) for tuned, part in zip(fold.tuned, features, strict=True)])
                    logits = fold.classifier.head(fold.classifier.fitted(fronts))
                    by_fold.append(fold.classifier.calibration.scaled(logits).log_softmax(1))
                mean = torch.stack(by_fold).logsumexp(0)
                labels = torch.as_tensor(batch.labels[batch.bags.owners])[rows].to(member.device)
                return wrongness(mean - mean.new_tensor(prevalence).log(), labels)

            return ascent(loss_of, [batch.images[form][rows] for form in forms])

        side = max(branch.preprocessing.size for branch in member.saved.plan.branches)
        most_rows = max(1, min(_PIXELS_FOR_GRADIENTS // side**2, 8 * SMALL_BATCH))
        with faithful_arithmetic(member.device):
            parts = [signs_for(rows) for rows in torch.arange(batch.bags.instances).split(most_rows)]
        return {form: torch.cat(signs) for form, signs in zip(forms, zip(*parts, strict=True), strict=True)}
