"""What a reproduction asks of its saved models: their scores on an external cohort, and their features."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from quanvex.data.dataset import Dataset
from quanvex.data.loading import DataOptions, load_dataset
from quanvex.data.samples import Samples
from quanvex.errors import QuanvexError, command, option
from quanvex.inference.model import load
from quanvex.inference.scoring import labels_of_model
from quanvex.papers import PAIR_TITLES, Features, Pair, Paper, Section
from quanvex.progress import Reporter
from quanvex.reporting import tables
from quanvex.stats.resampling import Scores
from quanvex.study.request import PathText
from quanvex.study.results import ExperimentResult
from quanvex.study.run import RunResult
from quanvex.workflows.evaluate import evaluate


@dataclass(frozen=True)
class ExternalCohort:
    """Labelled images from another source, with the options that `evaluate` takes for them."""

    data: PathText
    skip: bool
    unrelated_ids: bool
    device: str

    def require_usable(self, paper: Paper, training: Dataset, reporter: Reporter) -> None:
        """Refuse a cohort that could not be scored, before anything is trained."""
        if paper.proposed is None:
            raise QuanvexError(
                f"{paper.recipe.name} takes no {option('external')}. Give a cohort to {command('evaluate')}."
            )
        options = DataOptions().after(training.labelling)
        cohort = load_dataset(self.data, options, reading=training.reading, classes=training.classes, reporter=reporter)
        labels_of_model(Samples.of(cohort.readable(skip=self.skip)), training.classes)
        if set(cohort.images["content"]) <= set(training.images["content"]):
            raise QuanvexError(f"Every image of {self.data} is in DATA too, so it is no external cohort.")

    def score(self, folder: Path, proposed: Pair, reporter: Reporter) -> tuple[dict[str, Scores], Section]:
        """Score the proposed model and its twin. Return the model's scores by protocol, and the page's section."""
        scores, rows, notes = {}, [], []
        for protocol, title, experiment in zip(Pair._fields, PAIR_TITLES, proposed, strict=True):
            for member in (experiment.model, experiment.twin):
                result = evaluate(
                    folder / protocol,
                    self.data,
                    out=folder / "external" / f"{protocol}-{member.name}",
                    model=member.label,
                    variant=experiment.variant,
                    skip_unreadable=self.skip,
                    unrelated_ids=self.unrelated_ids,
                    device=self.device,
                    quiet=reporter.quiet,
                ).result
                if member is experiment.model:
                    scores[protocol] = result.metrics
                scores_shown = tables.score_cells(result.metrics, ["accuracy", "balanced_accuracy", "auc"])
                rows.append({"Model": member.label, "Trained": title, "Samples": result.scored, **scores_shown})
                notes += result.notes
        text = " ".join(["Each model is that of the first seed, and is not calibrated again.", *dict.fromkeys(notes)])
        return scores, Section("On the external cohort", text, {"external": pd.DataFrame(rows)})


@torch.no_grad()
def training_features(run: RunResult, experiment: ExperimentResult, dataset: Dataset, count: int) -> Features:
    """Return what the first fold's model of one branch makes of up to `count` of its training samples."""
    model, samples = load(run.path, model=experiment.model.label, variant=experiment.variant), Samples.of(dataset)
    rows = np.random.default_rng(0).permutation(next(iter(run.folds.values()))["train"])[:count]
    decoded = model.decode([samples.images_of(model.modalities[0])], samples.bags.starts[rows])
    fold = model.network.fold(0)
    front = torch.cat([fold.tuned[0](*model.network.features(*batch)) for _, batch in model.batches(decoded)])
    return Features(front, fold.classifier.fitted(front), torch.as_tensor(samples.labels[rows]))
