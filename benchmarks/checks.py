"""Run `quanvex check` for every recipe on a MedMNIST file, and a search with a study after it on its shuffled labels.

Usage: python benchmarks/checks.py DATA.npz OUT [RECIPE...]
"""

import sys
import time
from pathlib import Path

import numpy as np

import quanvex as qx
from quanvex.study.checking import AT_CHANCE, Blank, against_twin

SETTINGS = {
    "hybrid": {"image_size": 112},
    "hqcnn": {"image_size": 28},
    "adaptive-hqcnn": {"image_size": 28, "epochs": 50},
    "fusion-vqc": {"backbone": "resnet18", "image_size": 64},
    "cv-qnn": {"backbone": "mobilenetv3", "image_size": 64},
    "dressed": {},
    "qcnn": {},
    "qsvm": {},
}


def searched_on_shuffled_labels(data, shuffled, recipe, folder):
    """Return the members of a study whose settings a search chose, both on the labels of the run `shuffled`."""
    (fold,) = shuffled.folds.values()
    table = shuffled.samples[["image"]].assign(label=np.array(shuffled.classes)[shuffled.samples["label"]], split="")
    for part, rows in fold.items():
        table.loc[rows, "split"] = part
    table = table.assign(image=f"{data.absolute().parent}/" + table["image"]).query("split != ''")
    table.to_csv(folder / f"{recipe}.csv", index=False)
    options = {"model": recipe, "settings": SETTINGS[recipe], "quiet": True}
    config = qx.search(folder / f"{recipe}.csv", out=folder / f"{recipe}-search", trials=6, **options).config
    run = qx.train(folder / f"{recipe}.csv", out=folder / f"{recipe}-searched", config=config, report=False, quiet=True)
    return run.experiments[0].members


def covers_chance(member):
    return Blank.of(member).outcome == AT_CHANCE


def main(data, folder, recipes):
    print("| Recipe | At chance | After a search | Helped | Mean lead | Seconds |\n|---|--:|--:|--:|--:|--:|")
    for recipe in recipes:
        start = time.perf_counter()
        result = qx.check(data, out=folder / recipe, model=recipe, settings=SETTINGS[recipe], quiet=True).result
        seconds = time.perf_counter() - start
        counts = []
        for members in [
            result.shuffled.experiments[0].members,
            searched_on_shuffled_labels(data, result.shuffled, recipe, folder),
        ]:
            counts.append(f"{sum(map(covers_chance, members))} of {len(members)}")
        lead = 100 * np.mean([against_twin(standard).difference for standard in result.experiments_on_planted])
        print(f"| `{recipe}` | {' | '.join(counts)} | {result.helped} of 5 | {lead:+.1f} | {seconds:.0f} |", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:] or list(SETTINGS))
