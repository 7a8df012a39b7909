"""Copies as augmentation makes them, and photographs of drawn retinas. Pillow does the geometry."""

import io

import numpy as np
from PIL import Image, ImageDraw, ImageOps
from scipy.ndimage import gaussian_filter, zoom


def augmented(image, random):
    """Mirror or not, turn up to 15 degrees, shift up to 5%, crop up to 10% from each side, and save as JPEG."""
    picture = Image.fromarray(np.rint(image * 255).astype(np.uint8))
    width, height = picture.size
    picture = ImageOps.mirror(picture) if random.random() < 0.5 else picture
    shift = np.rint(random.uniform(-0.05, 0.05, 2) * picture.size).tolist()
    picture = picture.rotate(random.uniform(-15, 15), Image.Resampling.BILINEAR, translate=shift)
    left, top, right, bottom = random.uniform(0, 0.1, 4) * [width, height, width, height]
    picture = picture.crop((left, top, width - right, height - bottom))
    picture = picture.resize((width, height)) if random.random() < 0.5 else picture
    buffer = io.BytesIO()
    picture.save(buffer, "JPEG", quality=int(random.integers(60, 96)))
    return np.asarray(Image.open(buffer), np.float32) / 255


def fundus(seed, size=256):
    """All have the same round field, shading and plan of vessels. Only the vessels' courses and the mottle differ."""
    random = np.random.default_rng(seed)
    y, x = np.mgrid[-1 : 1 : size * 1j, -1 : 1 : size * 1j]
    disc = random.normal([0.55, -0.04], 0.03)
    light = 0.55 - 0.2 * (x**2 + y**2) + 0.4 * np.exp(-((np.hypot(x - disc[0], y - disc[1]) / 0.11) ** 4))
    light += 0.006 * zoom(random.normal(size=(16, 16)), size / 16) - 0.12 * np.exp(-(x**2 + y**2) / 0.02)
    vessels = Image.new("L", (2 * size, 2 * size))
    pen = ImageDraw.Draw(vessels)

    def grow(point, angle, width, curl, steps):
        for step in range(steps):
            angle += curl * np.exp(-step / 14) + random.normal(0, 0.09)
            following = point + size / 32 * np.array([np.cos(angle), np.sin(angle)])
            pen.line([*point, *following], fill=int(min(255, 70 * width)), width=max(1, round(width * size / 256)))
            point, width = following, width * 0.985
            if width > 1.3 and random.random() < 0.07:
                grow(point, angle + random.choice([-0.8, 0.8]), width * 0.55, 0, steps // 2)

    for side in (-1, 1):
        for width in (5, 3.5):
            grow((disc + 1) * size, side * np.pi / 2 + random.normal(0, 0.12), width, side * 0.13, 50)
    shade = gaussian_filter(np.asarray(vessels.resize((size, size))) / 255, 0.6)
    return ((light * (1 - 0.22 * shade) + random.normal(0, 0.004, x.shape)) * (np.hypot(x, y) < 0.97)).clip(0, 1)
