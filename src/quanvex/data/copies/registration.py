"""Lay one thumbnail exactly on another, and measure how far they agree in what is particular to them."""

import cv2
import numpy as np

from quanvex.data.copies.planes import about_centre, blur, coarseness, correlation, detail, warp
from quanvex.data.thumbnails import SIDE, halved

_FINE = 0.7  # the Gaussian's deviation, in pixels, at the finest scale that is compared
_RIM = 2  # pixels of a field that its outline still reaches
_LEAST_FIELD = 200  # pixels; less can agree by chance
_LEAST_FOR_OUTLINE, _MOST_FOR_OUTLINE = 12, 512  # images
_LEAST_FIT = 0.75  # the correlation that registration reaches, outline included
_STOP = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 10, 3e-3)
_NEIGHBOURS = np.ones((3, 3), np.uint8)


def common_outline(thumbnails: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return the fine detail that these images share: a frame, burnt-in text, the anatomy of an atlas."""
    if len(rows) < _LEAST_FOR_OUTLINE:
        return np.zeros((SIDE, SIDE), np.float32)
    sample = thumbnails[rows[:: 1 + len(rows) // _MOST_FOR_OUTLINE]]
    return np.mean([detail(image["pixels"].astype(np.float32), _FINE * _scale(image)) for image in sample], axis=0)


def register(fixed: np.ndarray, moving: np.ndarray, guess: np.ndarray) -> np.ndarray | None:
    """Refine an affine transform that warps `moving` onto `fixed`, or return None if that fails.

    The method is that of Evangelidis and Psarakis, "Parametric image alignment using enhanced correlation coefficient
    maximization".
    """
    sigma = _scale(fixed, moving)
    template, source = (detail(image["pixels"].astype(np.float32), sigma) for image in (fixed, moving))
    try:
        fit, found = cv2.findTransformECC(template, source, np.float32(guess[:2]), cv2.MOTION_AFFINE, _STOP, None, 1)  # type: ignore[call-overload]
    except cv2.error:  # It raises when the correlation falls.
        return None
    return np.vstack([found, [0, 0, 1]]) if fit >= _LEAST_FIT else None


def agreement(fixed: np.ndarray, moving: np.ndarray, transform: np.ndarray, outline: np.ndarray) -> float:
    """Correlate the fine detail of two registered thumbnails, inside the field of both, less the common `outline`."""
    scale = _scale(fixed, moving)
    inside = (_field(fixed, scale) * (warp(_field(moving, scale), transform) > 0.99)).astype(np.float32)
    if inside.sum() < _LEAST_FIELD * scale:
        return 0.0
    # Every blur is a mean over the field alone, so that the step at its edge leaves no trace inside.
    sigma = 2 * _FINE * scale
    weights = inside / (blur(inside, sigma) + 1e-6)

    def fine_detail(plane: np.ndarray) -> np.ndarray:
        band = blur(plane, _FINE * scale) * inside
        for _ in range(2):  # One pass would leave the curvature of smooth shading, which strangers share.
            band -= blur(band, sigma) * weights
        return (band / np.sqrt(blur(band * band, sigma) * weights + 0.25)).ravel()

    moved = warp(moving["pixels"].astype(np.float32), transform, cubic=True, outside=True)
    details = np.stack([fine_detail(fixed["pixels"].astype(np.float32)), fine_detail(moved)])
    shared = np.stack([outline * inside, warp(outline, transform) * inside]).reshape(2, -1)
    # A ridge regression, since the two rows are the same for images that lie alike.
    shares = np.linalg.solve(shared @ shared.T + np.eye(2, dtype=np.float32), shared @ details.T)
    return correlation(*(details - shares.T @ shared))


def flipped(image: np.ndarray, transform: np.ndarray) -> np.ndarray | None:
    """Return the thumbnail under the flip or quarter turn that is nearest to `transform`, or None if none is near."""
    linear = np.rint(transform[:2, :2])
    if not np.array_equal(linear @ linear.T, np.eye(2)):
        return None
    return np.array((warp(image["pixels"], about_centre(*linear.ravel())), image["size"]), image.dtype)


def coarse_correlation(first: np.ndarray, second: np.ndarray) -> float:
    """Correlate the grey levels of two thumbnails as they lie, at half their size."""
    planes = halved(first), halved(second)
    return correlation(*(plane - plane.mean() for plane in planes))


def whole_correlation(first: np.ndarray, second: np.ndarray) -> float:
    """Correlate all the fine detail of two thumbnails as they lie, outline included."""
    sigma = _FINE * _scale(first, second)
    return correlation(*(detail(image["pixels"].astype(np.float32), sigma) for image in (first, second)))


def _scale(*images: np.ndarray) -> float:
    return coarseness(min(int(image["size"].min()) for image in images))


def _field(image: np.ndarray, scale: float) -> np.ndarray:
    """Return 1 where the image is clear of its background: what is black, white or flat, and reaches the edge."""
    pixels = image["pixels"]
    flat = cv2.morphologyEx(pixels, cv2.MORPH_GRADIENT, _NEIGHBOURS, iterations=2) <= 1
    empty = np.ones((SIDE + 2, SIDE + 2), np.uint8)
    empty[1:-1, 1:-1] = (pixels <= 20) | (pixels >= 250) | flat
    cv2.floodFill(empty, None, (0, 0), (2,))
    distances = cv2.distanceTransform((empty[1:-1, 1:-1] != 2).view(np.uint8), cv2.DIST_L2, 3)
    return (distances > _RIM * scale).astype(np.float32)
