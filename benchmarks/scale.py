"""Time and memory at 10,000 and 100,000 images: `python benchmarks/scale.py [SMALL LARGE]`.

The images are 64x64 phantom scans, ten to a patient. They resemble each other as real head scans do, so that the search
for copies has near misses to rule out. Each command starts with an empty cache. With `--against SRC`, the `src` folder
of another checkout, that one's `inspect` takes turns with this one's. With `--qsvm`, that recipe trains in place of
`hqcnn`.
"""

import argparse
import tempfile
from pathlib import Path

from commands import measure

from quanvex.data.phantoms import draw_phantoms

if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("sizes", nargs="*", type=int, default=[10_000, 100_000])
    parser.add_argument("--against")
    parser.add_argument("--qsvm", action="store_true")
    options = parser.parse_args()
    small, large = options.sizes
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        header, *rows = draw_phantoms(folder, patients=large // 10, slices=10).read_text().splitlines()
        # One supplied split, so that "one epoch" is one epoch of the model and of each control.
        rows = [f"{row},{'train' if at // 30 % 5 else 'test'}" for at, row in enumerate(rows)]
        seconds = {}
        for count in (300, small, large):  # the first warms the imports
            table = folder / f"{count}.csv"
            table.write_text("\n".join([f"{header},split", *rows[:count]]))
            ours = measure(folder / f"c{count}", "inspect", table, "--out", folder / f"i{count}")
            seconds[count] = ours.seconds
            print(f"inspect, {count:,} images: {ours.seconds:.1f} s, {ours.gigabytes:.2f} GB", flush=True)
            if options.against:
                arguments = ["inspect", table, "--out", folder / f"j{count}"]
                other = measure(folder / f"d{count}", *arguments, source=options.against)
                ratio = ours.seconds / other.seconds
                print(
                    f"  the other: {other.seconds:.1f} s, {other.gigabytes:.2f} GB; a ratio of {ratio:.2f}", flush=True
                )
        print(f"{large // small} times the images take {seconds[large] / seconds[small]:.1f} times as long", flush=True)
        title, study = "one epoch of hqcnn", ["--model", "hqcnn", "--set", "epochs=1", "--seeds", "0"]
        if options.qsvm:
            title, study = "qsvm", ["--model", "qsvm"]
        spent = measure(folder / "cache", "train", table, *study, "--out", folder / "run")
        print(f"{title} and its controls, {large:,} images: {spent.seconds:.0f} s, {spent.gigabytes:.2f} GB")
