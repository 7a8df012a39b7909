"""Time and memory of a study on 200 and on 2,000 volumes: `python benchmarks/volumes.py [--model hqcnn] [SMALL LARGE]`.

The volumes are gzipped NIfTI files of 20 to 60 phantom slices at 64x64, and every hundredth has 500. A fifth of them
are the test set. Each command starts with an empty cache, and trains one seed of the model and of its controls.
"""

import argparse
import tempfile
from pathlib import Path

import nibabel
import numpy as np
from commands import measure
from scipy.ndimage import gaussian_filter

SIDE = 64


def draw_volume(number):
    """Return smooth tissue within a disc. In every second volume, three slices have a bright spot."""
    random, (rows, columns) = np.random.default_rng(number), np.ogrid[:SIDE, :SIDE]
    slices = 500 if number % 100 == 7 else random.integers(20, 61)
    tissue = gaussian_filter(random.normal(size=(slices, SIDE, SIDE)).astype(np.float32), (1, 2, 2))
    volume = (400 + 1000 * tissue) * (np.hypot(rows - 32, columns - 32) < 28)
    if number % 2:
        first, (row, column) = random.integers(slices - 3), random.integers(20, 44, 2)
        volume[first : first + 3, np.hypot(rows - row, columns - column) < 4] = 900
    return nibabel.Nifti1Image(volume.T.astype(np.int16), np.diag([1, 1, 3, 1]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("sizes", nargs="*", type=int, default=[200, 2000])
    parser.add_argument("--model", default="hybrid")
    options = parser.parse_args()
    small, large = options.sizes
    with tempfile.TemporaryDirectory() as scratch:
        folder, rows, seconds = Path(scratch), [], {}
        for number in range(large):
            nibabel.save(draw_volume(number), folder / f"{number}.nii.gz")
            rows.append(f"{number}.nii.gz,{number % 2},{'train' if number // 2 % 5 else 'test'}")
        for count in (small, large):
            table = folder / f"{count}.csv"
            table.write_text("\n".join(["image,label,split", *rows[:count]]))
            study = ["--model", options.model, "--seeds", "0", "--out", folder / f"run{count}"]
            spent = measure(folder / f"cache{count}", "train", table, *study)
            seconds[count] = spent.seconds
            print(f"{options.model}, {count:,} volumes: {spent.seconds:.0f} s, {spent.gigabytes:.2f} GB", flush=True)
            print(spent.output[spent.output.index(" Model ") :].partition("Did the")[0], flush=True)
        print(f"{large // small} times the volumes take {seconds[large] / seconds[small]:.1f} times as long")
