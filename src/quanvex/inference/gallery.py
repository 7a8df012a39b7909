"""Some held-out samples of a run with their heat maps, for `cases.html`."""

from dataclasses import dataclass

import numpy as np
import torch

from quanvex.data.cache import shards
from quanvex.data.decoding import pixels
from quanvex.data.samples import Samples
from quanvex.images.views import VIEWS
from quanvex.inference.explain import quantum_maps
from quanvex.inference.pictures import overlay, stretched
from quanvex.inference.predictor import SMALL_BATCH, Predictor
from quanvex.models.network import as_tensor
from quanvex.models.trust import is_trusted
from quanvex.study.folder import RunFolder
from quanvex.study.member import MemberResult
from quanvex.study.results import ExperimentResult
from quanvex.study.run import RunResult
from quanvex.training.instances import shares_of, telling_class

_SHOWN = 12
_CHANNELS = 2
_TELLING = 3  # images of a volume or a patient

Pictures = list[tuple[str, np.ndarray]]  # Each is a caption, and (H, W) or (H, W, 3) in [0, 1].


@dataclass(frozen=True, eq=False)
class TellingSlices:
    """How much each image of a volume or a patient speaks for a class, and the few that do most."""

    label: str
    shares: list[float]  # in the order of the slices' positions
    names: list[str]  # of the few
    pictures: Pictures


@dataclass(frozen=True, eq=False)
class CaseCard:
    """One held-out sample, with what the first seed's model made of it."""

    image: str
    patient: str
    label: str
    predicted: str
    confidence: float
    pictures: Pictures
    slices: TellingSlices | None


@dataclass(frozen=True)
class Gallery:
    """The cases that are shown for one experiment."""

    title: str
    seed: int
    random_cases: list[CaseCard]
    mistakes: list[CaseCard]  # the most confident ones
    explained: bool  # It is false if the model has code that this command was not given, and so did not run.


def make_gallery(run: RunResult, experiment: ExperimentResult, samples: Samples) -> Gallery:
    """Pick a random sample in which the classes take turns, and the most confident mistakes."""
    model, held_out = experiment.model, run.held_out
    predictor = None
    if all(map(is_trusted, model.plan.origins)):
        predictor = Predictor(run.saved_model(experiment, model), RunFolder(run.path).models, torch.device("cpu"))
    predicted = model.predictions.predicted[0]
    confidence = model.predictions.probabilities[0, np.arange(len(predicted)), predicted]
    shuffled = np.random.default_rng(0).permutation(len(predicted))
    turn = held_out.iloc[shuffled].groupby("label").cumcount().to_numpy()
    at_random = shuffled[np.argsort(turn, kind="stable")][:_SHOWN]
    wrong = np.flatnonzero(predicted != model.predictions.labels)
    mistakes = wrong[np.argsort(-confidence[wrong], kind="stable")][:_SHOWN]

    shown, cards = np.union1d(at_random, mistakes), {}
    captions = [branch.modality or "input" for branch in model.plan.branches]
    for fold, name in enumerate(run.folds):
        of_fold = shown[held_out["fold"].to_numpy()[shown] == name]
        for places in (of_fold[batch] for batch in shards(len(of_fold), SMALL_BATCH)):
            rows = held_out.index[places].to_numpy()
            telling = [_telling(run, model, samples, place) for place in places]
            tops = samples.bags.starts[rows] + [np.argmax(slices.shares) if slices else 0 for slices in telling]
            images = [
                as_tensor(pixels(samples.images_of(branch.modality, tops), samples.reading, branch.preprocessing))
                for branch in model.plan.branches
            ]
            by_sample = _pictures(predictor, images, captions, torch.as_tensor(predicted[places]), fold)
            for place, pictures, slices in zip(places, by_sample, telling, strict=True):
                sample, answer = held_out.iloc[place], run.classes[predicted[place]]
                facts = sample["image"], sample["patient"], run.classes[sample["label"]], answer
                cards[place] = CaseCard(*facts, float(confidence[place]), pictures, slices)
    random_cases, mistaken = [cards[place] for place in at_random], [cards[place] for place in mistakes]
    return Gallery(experiment.title, experiment.seeds[0], random_cases, mistaken, explained=predictor is not None)


def _telling(run: RunResult, model: MemberResult, samples: Samples, place: int) -> TellingSlices | None:
    """Rank the images of the held-out sample at this place, if samples have several."""
    if model.instance_logits is None:
        return None
    held_out, branch = run.held_out.index.to_numpy(), model.plan.branches[0]
    positive = run.classes.index(run.positive) if run.positive else None
    label = telling_class(model.predictions.predicted[0, place], positive, len(run.classes))
    shares = shares_of(model.instance_logits[samples.bags.only(held_out).instances_of([place])], label)
    ranked = np.argsort(-shares, kind="stable")[:_TELLING]
    images = samples.images_of(branch.modality, samples.bags.instances_of([held_out[place]])[ranked])
    shown = as_tensor(pixels(images, samples.reading, branch.preprocessing)).permute(0, 2, 3, 1).squeeze(3).numpy()
    captions = []
    for image, share in zip(images.itertuples(), shares[ranked], strict=True):
        where = f"slice {image.slice} of {image.slices}, " if image.slices > 1 else ""
        if image.view >= 0:
            where = f"{VIEWS[image.view]}, "
        captions.append(f"{where}{share:.0%}")
    sample = run.held_out["image"].iloc[place]
    names = [name.removeprefix(sample).lstrip("/ ") or name for name in images["image"]]
    pictures = list(zip(captions, shown, strict=True))
    return TellingSlices(run.classes[label], shares.tolist(), names, pictures)


def _pictures(
    predictor: Predictor | None, images: list[torch.Tensor], captions: list[str], predicted: torch.Tensor, fold: int
) -> list[Pictures]:
    """Return each sample's images with their heat maps, and the first channels after any quanvolution."""
    by_sample: list[Pictures] = [[] for _ in predicted]
    heats = predictor.heat_maps(images, predicted, [fold]) if predictor else []
    maps = quantum_maps(predictor.network, images, fold) if predictor else None
    for sample, pictures in enumerate(by_sample):
        for branch, caption in enumerate(captions):
            image = images[branch][sample]
            pictures.append((caption, image.permute(1, 2, 0).squeeze().numpy()))
            if heats:
                pictures.append(("heat map", overlay(image.numpy(), heats[branch][sample].numpy())))
        if maps is not None:
            channels = maps[sample * len(maps) // len(predicted), :_CHANNELS]  # An image may have several views.
            pictures += [("after the circuit", stretched(channel)) for channel in channels.numpy()]
    return by_sample
