"""Find the images that a user's module takes, and refuse one that gives no answer for them."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from quanvex.errors import QuanvexError
from quanvex.models.trust import blame
from quanvex.models.user_module import run_on
from quanvex.nn.swapping import copy_with

Shape = tuple[int, int, int]  # of one image: channels, height and width

# A module that takes any size gets the first. One that takes several gets the usual one among them.
_SIZES = (64, 32, 28, 16, 8, 224, 128, 96, 256, 299, 48, 24, 20, 14, 12, 10, 6, 4, 3, 2)


class _OutputError(QuanvexError):
    """The module runs, but what it returns is no answer."""


def find_input_shape(
    build: Callable[[Shape], nn.Module],
    keywords_for: Callable[[Shape], dict[str, Any]],
    classes: int,
    size: int | None,
    channels: int | None,
) -> Shape:
    """Return the first shape that fits the settings and that the module takes. Otherwise say what is wrong."""
    built: dict[str, nn.Module] = {}

    def failure(shape: Shape) -> QuanvexError | None:
        key = repr(keywords_for(shape))
        if key not in built:
            built.clear()
            built[key] = copy_with(build(shape), {})
        try:
            _require_an_answer(built[key], torch.rand(classes + 2, *shape), classes)
        except QuanvexError as error:
            return error
        return None

    usual = [(count, side, side) for side in _SIZES for count in (1, 3)]
    allowed = [(channels or count, size or side, size or side) for count, side, _ in usual]
    failures = []
    for shape in dict.fromkeys(allowed):
        if (error := failure(shape)) is None:
            return shape
        failures.append(error)
    advice = "Set image_size and channels to what it takes."
    if taken := next((shape for shape in usual if shape not in allowed and failure(shape) is None), None):
        advice = f"It runs with the settings image_size={taken[1]} and channels={taken[0]}."
    elif wrong_output := next((error for error in failures if isinstance(error, _OutputError)), None):
        raise wrong_output
    elif size is None:
        advice = "It fails on the other usual sizes too. " + advice
    raise QuanvexError(f"{failures[0]} {advice}") from failures[0].__cause__


def _require_an_answer(module: nn.Module, images: Tensor, classes: int) -> None:
    count, given = len(images), f"images of the shape {tuple(images.shape)}"
    for training in (False, True):
        try:
            with torch.no_grad():
                outputs = run_on(module.train(training), images.clone())
        except Exception as error:  # It is the user's code.
            raise QuanvexError(
                f"The module fails on {given}, as (N, channels, size, size). {one_line(error)}."
            ) from error
        wanted = f"The module must return the shape ({count}, {classes}), a logit or a probability for each class"
        if not isinstance(outputs, Tensor):
            raise _OutputError(f"{wanted}, but for {given} it returns a {type(outputs).__name__}.")
        if outputs.shape != (count, classes) and not (classes == 2 and outputs.shape in [(count,), (count, 1)]):
            raise _OutputError(f"{wanted}, but for {given} it returns {tuple(outputs.shape)}.")


def one_line(error: Exception) -> str:
    """Describe an error in a user's code, without a closing stop."""
    return (blame(error) or f"{type(error).__name__}: {error}").partition("\n")[0].rstrip(".")
