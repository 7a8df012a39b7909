"""Volumes of 40 real slices, of which 3 decide the label: does a model find the volumes, and the slices?

python benchmarks/telling_slices.py DATA_FOLDER OUT [--draw 1] [--model hybrid] [--task NAME]

No slice is used twice, and a patient's slices go into one volume.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

import quanvex as qx

SLICES, TELLING, SIDE = 40, 3, 128


def radiographs(data, random):
    """Return runs of radiographs with pneumonia, and triples of normal ones."""
    with np.load(data / "pneumoniamnist.npz") as archive:
        images, labels = (
            np.concatenate([archive[f"{split}_{part}"] for split in ("train", "val", "test")])
            for part in ("images", "labels")
        )
    common, rare = (random.permutation(images[labels[:, 0] == label]) for label in (1, 0))
    return common, [rare[start : start + TELLING] for start in range(0, len(rare) - TELLING, TELLING)]


def brain_slices(data, random):
    """Return the table of the brain slices with their pixels, patient after patient in a random order."""
    table = pd.read_csv(data / "brain-mri/labels-merged.csv", dtype=str)
    order = {patient: place for place, patient in enumerate(random.permutation(table["patient"].unique()))}
    table = table.sort_values("patient", key=lambda patients: patients.map(order), kind="stable")
    read = [Image.open(data / "brain-mri" / name).convert("L").resize((SIDE, SIDE)) for name in table["image"]]
    return table.assign(pixels=list(map(np.asarray, read)))


def meningiomas(data, random):
    """Return runs of slices of other tumours, and triples that each show one patient's meningioma."""
    table = brain_slices(data, random)
    is_rare = table["label"] == "meningioma"
    of_patients = (np.stack(slices) for _, slices in table[is_rare].groupby("patient", sort=False)["pixels"])
    triples = [random.permutation(slices)[:TELLING] for slices in of_patients if len(slices) >= TELLING]
    return np.stack(table["pixels"][~is_rare]), triples


def planted(data, random):
    """Return runs of brain slices, and no triples: a lesion is drawn into three of a volume's own."""
    return np.stack(brain_slices(data, random)["pixels"]), None


def with_lesion(pixels, random):
    rows, columns = np.ogrid[:SIDE, :SIDE]
    row, column = random.uniform(0.35, 0.65, 2) * SIDE
    within = np.clip(7 - np.hypot(rows - row, columns - column), 0, 1)
    return (pixels + 0.7 * within * (255 - pixels)).astype(np.uint8)


def make_volumes(task, data, folder, draw):
    """Write the volumes and their table. Return the places of the telling slices in each volume that has them."""
    random, telling, rows = np.random.default_rng(draw), {}, []
    common, triples = task(data, random)
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(len(common) // SLICES):
        volume, name = common[number * SLICES : (number + 1) * SLICES].copy(), f"{number:03}.npy"
        if number % 2:
            places = telling[name] = random.choice(SLICES, TELLING, replace=False)
            volume[places] = triples.pop() if triples else [with_lesion(volume[place], random) for place in places]
        np.save(folder / name, volume)
        rows.append((name, "present" if number % 2 else "absent"))
    pd.DataFrame(rows, columns=["image", "label"]).to_csv(folder / "labels.csv", index=False)
    return telling


def main():
    tasks = {task.__name__: task for task in (planted, radiographs, meningiomas)}
    parser = argparse.ArgumentParser()
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--draw", type=int, default=1)
    parser.add_argument("--model", default="hybrid")
    parser.add_argument("--task", choices=tasks, action="append")
    given = parser.parse_args()
    for name in given.task or tasks:
        volumes, run = given.out / f"{name}-{given.draw}", given.out / f"{name}-{given.draw}-run"
        telling = make_volumes(tasks[name], given.data, volumes, given.draw)
        trained = qx.train(volumes, model=given.model, out=run, quiet=True)
        model = next(result.model for result in trained.experiments if result.recipe == given.model)
        answers = qx.evaluate(run, volumes, model=given.model, out=run / given.model, quiet=True).predictions
        tops = answers.set_index("image")["top_slice"].str.partition("#")[2].astype(int)
        found = np.mean([tops[volume] in places for volume, places in telling.items()])
        print(
            f"{name}, {given.model}: {len(trained.samples)} volumes, AUC {model.scores.auc.text(percent=False)}, "
            f"top slice among the {TELLING} in {found:.0%} of {len(telling)}, {trained.seconds:.0f} s",
            flush=True,
        )


if __name__ == "__main__":
    main()
