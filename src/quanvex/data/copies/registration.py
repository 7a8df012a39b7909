"""Register one thumbnail on another, measure how far their fine detail agrees, and decide if they are copies."""

from typing import NamedTuple

import cv2
import numpy as np

from quanvex.data.copies.planes import about_centre, blur, coarseness, correlation, detail, warp
from quanvex.data.thinning import thinned
from quanvex.data.thumbnails import SIDE, halved

_FINE = 0.7  # the Gaussian's deviation, in pixels, at the finest scale that is compared
_RIM = 2  # pixels of a field that its outline still reaches
_LEAST_FIELD = 200  # pixels; less can agree by chance
_LEAST_FOR_OUTLINE, _MOST_FOR_OUTLINE = 12, 512  # images
_LEAST_FIT = 0.75  # the correlation that registration reaches, outline included
_STOP = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 10, 3e-3)
_NEIGHBOURS = np.ones((3, 3), np.uint8)
_SMALL, _TINY = 256, 48  # pixels on the shorter side of an image
_SAME = 0.98  # a correlation


class Decision(NamedTuple):
    """The `agreement` of two thumbnails, and whether they count as copies."""

    agreement: float
    copies: bool


def common_outline(thumbnails: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return the fine detail that these images share: a frame, burnt-in text, the anatomy of an atlas."""
    if len(rows) < _LEAST_FOR_OUTLINE:
        return np.zeros((SIDE, SIDE), np.float32)
    sample = thumbnails[thinned(rows, _MOST_FOR_OUTLINE)]
    return np.mean([_detail_of(image, _FINE * _scale(image)) for image in sample], axis=0)


def register(fixed: np.ndarray, moving: np.ndarray, guess: np.ndarray) -> np.ndarray | None:
    """Refine an affine transform that warps `moving` onto `fixed`, or return None if that fails.

    The method is that of Evangelidis and Psarakis, "Parametric image alignment using enhanced correlation coefficient
    maximization".
    """
    sigma = _scale(fixed, moving)
    template, source = _detail_of(fixed, sigma), _detail_of(moving, sigma)
    try:
        fit, found = cv2.findTransformECC(template, source, np.float32(guess[:2]), cv2.MOTION_AFFINE, _STOP, None, 1)  # type: ignore[call-overload]
    except cv2.error:  # It raises when the correlation falls.
        return None
    return np.vstack([found, [0, 0, 1]]) if fit >= _LEAST_FIT else None


def decide(
    fixed: np.ndarray, moving: np.ndarray, transform: np.ndarray, outline: np.ndarray, *, strangers: bool, lone: bool
) -> Decision:
    """Decide whether two registered thumbnails are copies or near-identical slices.

    `strangers` are of two known patients. A `lone` pair looks alike where few other images look like it.
    """
    score = agreement(fixed, moving, transform, outline)
    side = min(fixed["size"].min(), moving["size"].min())
    # Turning or compressing a small image costs it more of its detail.
    least_for_copies = 0.75 if side < _SMALL and not strangers else 0.85
    if score >= least_for_copies:
        return Decision(score, copies=True)

    # Neighbouring slices lie in one place, are the same at a glance, and share a part of their detail.
    unmoved = _flipped(moving, transform)
    if unmoved is None:
        return Decision(score, copies=False)
    at_a_glance = _coarse_correlation(fixed, unmoved)
    if at_a_glance < _SAME:
        return Decision(score, copies=False)
    if side < _TINY:
        least_for_slices = 0.7
    elif lone:
        least_for_slices = 0.45
    else:
        least_for_slices = 0.6
    if score >= least_for_slices and not strangers:
        return Decision(score, copies=True)

    # An image that is nearly all outline, such as a drawing, has to be the same throughout.
    return Decision(score, copies=at_a_glance >= 0.995 and _whole_correlation(fixed, unmoved) >= _SAME)


def agreement(fixed: np.ndarray, moving: np.ndarray, transform: np.ndarray, outline: np.ndarray) -> float:
    """Correlate the fine detail of two registered thumbnails, inside the field of both, less the common `outline`."""
    scale = _scale(fixed, moving)
    in_moving_field = warp(_field(moving, scale), transform) > 0.99
    inside = np.where(in_moving_field, _field(fixed, scale), np.float32(0))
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
    # The outline is regressed out. It takes a ridge, since its two rows are the same for images that lie alike.
    shares = np.linalg.solve(shared @ shared.T + np.eye(2, dtype=np.float32), shared @ details.T)
    fixed_residual, moved_residual = details - shares.T @ shared
    return correlation(fixed_residual, moved_residual)


def _flipped(image: np.ndarray, transform: np.ndarray) -> np.ndarray | None:
    """Return the thumbnail under the flip or quarter turn that is nearest to `transform`, or None if none is near."""
    linear = np.rint(transform[:2, :2])
    if not np.array_equal(linear @ linear.T, np.eye(2)):
        return None
    return np.array((warp(image["pixels"], about_centre(*linear.ravel())), image["size"]), image.dtype)


def _coarse_correlation(first: np.ndarray, second: np.ndarray) -> float:
    """Correlate the grey levels of two thumbnails as they lie, at half their size."""
    first_plane, second_plane = halved(first), halved(second)
    return correlation(first_plane - first_plane.mean(), second_plane - second_plane.mean())


def _whole_correlation(first: np.ndarray, second: np.ndarray) -> float:
    """Correlate all the fine detail of two thumbnails as they lie, outline included."""
    sigma = _FINE * _scale(first, second)
    return correlation(_detail_of(first, sigma), _detail_of(second, sigma))


def _detail_of(image: np.ndarray, sigma: float) -> np.ndarray:
    return detail(image["pixels"].astype(np.float32), sigma)


def _scale(*images: np.ndarray) -> float:
    """Return the factor by which filters widen for the smallest of these images."""
    return coarseness(min(int(image["size"].min()) for image in images))


def _field(image: np.ndarray, scale: float) -> np.ndarray:
    """Return 1 where the image is clear of its background: what is black, white or flat, and reaches the edge."""
    pixels = image["pixels"]
    flat = cv2.morphologyEx(pixels, cv2.MORPH_GRADIENT, _NEIGHBOURS, iterations=2) <= 1
    empty = np.ones((SIDE + 2, SIDE + 2), np.uint8)
    empty[1:-1, 1:-1] = (pixels <= 20) | (pixels >= 250) | flat
    # From the added border, the fill marks with 2 all that is empty and reaches the edge.
    cv2.floodFill(empty, None, (0, 0), (2,))
    distances = cv2.distanceTransform((empty[1:-1, 1:-1] != 2).view(np.uint8), cv2.DIST_L2, 3)
    return (distances > _RIM * scale).astype(np.float32)
