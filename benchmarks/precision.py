"""How many answers bfloat16 changes: `python benchmarks/precision.py RUN DATA`, for a run with a frozen backbone.

Each held-out image goes through the fold that tested it, with the backbone in the precision that the run did not use.
A backbone joins the list in `models/compiled.py` if at most 0.5% of 2,000 answers or more change.
"""

import sys

import numpy as np
import torch

import quanvex as qx
from quanvex.data.loading import load_dataset
from quanvex.inference.predictor import Predictor
from quanvex.inference.scoring import Scorer
from quanvex.models.compiled import best_precision
from quanvex.progress import QUIET

if __name__ == "__main__":
    folder, data = sys.argv[1:]
    cpu, run, model = torch.device("cpu"), qx.Run.open(folder), qx.load(folder)
    if best_precision(cpu) != "bfloat16":
        sys.exit("This needs OpenVINO, and a processor with bfloat16.")
    plan = model.saved.plan
    other = "float32" if plan.branches[0].precision == "bfloat16" else "bfloat16"
    plan = plan.changed(branches=[branch.changed(precision=other) for branch in plan.branches])
    predictor = Predictor(model.saved.model_copy(update={"plan": plan}), model.folder, cpu)
    scorer = Scorer(predictor, load_dataset(data, reading=run.reading), skip=False, unrelated_ids=False)
    (again,) = scorer.predict([predictor.network], QUIET)
    scored, order = run.experiments[0].model.predictions, np.argsort(run.held_out.index)
    changed = again.predicted[0] != scored.predicted[0, order]
    gaps = np.abs(again.probabilities[0] - scored.probabilities[0, order]).max(1)
    print(f"{other} changes {changed.sum()} of {len(changed):,} answers ({changed.mean():.2%}).")
    print(f"It moves a probability by {gaps.mean():.4f} on average, and by at most {gaps.max():.3f}.")
