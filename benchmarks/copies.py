"""What the copy finder joins and misses: `python benchmarks/copies.py SHEETS DATA...`.

For each DATA it prints the groups and what a supplied split loses. It then adds an augmented copy of up to 500 images,
and counts those that join their source, with no patient IDs. Into the folder SHEETS it draws the 24 weakest pairs that
were accepted, above the 24 strongest that were rejected, each registered and with its agreement.
"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from quanvex.data.copies import find_copies
from quanvex.data.copies.finder import Finder
from quanvex.data.copies.planes import warp
from quanvex.data.decoding import pixels
from quanvex.data.loading import load_dataset
from quanvex.data.splits import honest_splits
from quanvex.data.thumbnails import thumbnail

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from augment import augmented

SHOWN, COLUMNS = 24, 6


def draw_sheet(thumbnails, path):
    finder = Finder(thumbnails, np.full(len(thumbnails), -1))
    pairs = sorted(finder.comparisons(), key=lambda pair: pair.agreement)
    sets = finder.sets
    accepted = [pair for pair in pairs if pair.copies][:SHOWN]
    rejected = [pair for pair in pairs[::-1] if sets[pair.first] != sets[pair.second]][:SHOWN]
    sheet = Image.new("L", (COLUMNS * 260, 2 * SHOWN // COLUMNS * 132 + 24), 255)
    for top, shown in [(0, accepted), (SHOWN // COLUMNS * 132 + 24, rejected)]:
        for place, pair in enumerate(shown):
            both = np.hstack(
                [thumbnails["pixels"][pair.first], warp(thumbnails["pixels"][pair.second], pair.transform)]
            )
            tile = Image.fromarray(both).resize((256, 128), Image.Resampling.BICUBIC)
            ImageDraw.Draw(tile).text((2, 2), f"{pair.agreement:.2f}", fill=255, stroke_width=1, stroke_fill=0)
            sheet.paste(tile, (place % COLUMNS * 260, top + place // COLUMNS * 132))
    sheet.save(path)


def share_found(dataset):
    random, count = np.random.default_rng(1), len(dataset)
    rows = np.sort(random.permutation(count)[:500])
    # Seeded by the image, since threads decode in any order.
    copies = pixels(
        dataset.images.iloc[rows],
        dataset.reading,
        lambda image: thumbnail(augmented(image, np.random.default_rng(int(255 * image.sum())))),
    )
    sets = find_copies(np.concatenate([dataset.thumbnails, copies]), np.full(count + len(rows), -1))
    return np.mean(sets[rows] == sets[count:])


if __name__ == "__main__":
    sheets = Path(sys.argv[1])
    sheets.mkdir(exist_ok=True)
    print("| DATA | Images | Groups | Largest | With another patient | Test images with a copy | Dropped | Found |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    for data in map(Path, sys.argv[2:]):
        dataset = load_dataset(data)
        images, fold = dataset.images, honest_splits(dataset).folds[0]
        sizes = np.bincount(dataset.groups)
        mixed = (images.groupby("group")["patient"].transform("nunique") > 1).sum()
        copied = images["copy"][images["split"] == "test"].isin(images["copy"][images["split"] == "train"]).sum()
        dropped = len(dataset) - len(fold.train) - len(fold.val) - len(fold.test)
        counts = " | ".join(f"{count:,}" for count in (len(dataset), len(sizes), sizes.max(), mixed, copied, dropped))
        print(f"| {data.name} | {counts} | {share_found(dataset):.1%} |", flush=True)
        draw_sheet(dataset.thumbnails, sheets / f"{data.stem}.png")
