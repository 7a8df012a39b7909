"""The quanvolution engine: a circuit's trigonometric polynomial, applied to every patch."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from quanvex.engines.angles import AngleTable
from quanvex.engines.dispatch import as_array, differentiable_gradients, is_traced
from quanvex.engines.expansions import Expansion
from quanvex.engines.kernels import patches, threads
from quanvex.engines.kernels.arithmetic import product_table
from quanvex.engines.series import Series, waves
from quanvex.engines.window import Window, layout


class Polynomial:
    """Maps images (planes, channels, H, W) and weights to (planes, n_outputs, output height, output width)."""

    name = "polynomial"

    def __init__(self, expansion: Expansion, n_inputs: int) -> None:
        self.series = series = expansion.series
        self.coefficients, self._expansion, self._n_inputs = expansion.coefficients, expansion, n_inputs
        self._angles = AngleTable(series.variables, n_inputs)
        self._support = expansion.support.flatten().nonzero()[:, 0]
        self.n_terms = len(self._support)
        self._tables = (
            self._angles.code,
            self._angles.coefficients / math.tau,  # the kernel takes turns
            np.array(series.degrees, np.int64),
            *_term_tables(series, expansion.support.numpy()),
        )

    def __call__(self, images: Tensor, w: Tensor, window: Window) -> Tensor:
        apply = self.fused if images.is_cpu and not is_traced() else self.plain
        return apply(images, self.coefficients(w), window)

    def settled(self, w: Tensor) -> Polynomial:
        """With its coefficients fixed at those of these weights."""
        fixed = self.coefficients(w.detach().double()).to(w)
        return Polynomial(replace(self._expansion, source=fixed), self._n_inputs)

    def plain(self, images: Tensor, coefficients: Tensor, window: Window) -> Tensor:
        angles = self._angles(window.patches(images))
        sides = []
        for half in self.series.halves:
            monomials = angles.new_ones(angles.shape[0], 1)
            for variable in half:
                factors = waves(angles[:, variable], self.series.degrees[variable])
                monomials = (monomials[:, :, None] * factors[:, None, :]).flatten(1)
            sides.append(monomials)
        inner = (sides[1] @ coefficients.flatten(0, 1).T).unflatten(1, coefficients.shape[:2])
        return window.maps((inner * sides[0][:, None, :]).sum(2), images)

    def fused(self, images: Tensor, coefficients: Tensor, window: Window) -> Tensor:
        return _Fused.apply(images, coefficients, self, window)

    def forward_arrays(self, images: Any, coefficients: Any, window: Window) -> Tensor:
        shape = len(images), len(coefficients), *window.output_size(*images.shape[2:])
        y = torch.from_numpy(np.empty(shape, images.dtype))
        self._launch(images, coefficients, window, y.numpy(), False, False)
        return y

    def backward_arrays(
        self, images: Any, coefficients: Any, window: Window, d_y: Any, for_images: bool, for_coefficients: bool
    ) -> tuple[Tensor | None, Tensor | None]:
        d_images, d_terms = self._launch(images, coefficients, window, d_y, for_images, for_coefficients)
        d_coefficients = np.zeros(coefficients.shape, images.dtype)
        if for_coefficients:
            d_coefficients.put(self._support.numpy(), d_terms.sum(0))
        return torch.from_numpy(d_images.reshape(images.shape)) if for_images else None, torch.from_numpy(
            d_coefficients
        )

    def _launch(
        self, images: Any, coefficients: Any, window: Window, y: Any, for_images: bool, for_coefficients: bool
    ) -> tuple[Any, Any]:
        planes, outputs, height, width = y.shape
        work = planes * height * width * (self.n_terms + 20 * len(self.series.degrees))
        tasks = threads.count_tasks(planes * height, work)
        d_images = np.zeros(images.size * for_images, images.dtype)
        d_terms = np.zeros((tasks, self.n_terms * for_coefficients), images.dtype)
        arrays = coefficients.take(self._support.numpy()), images.ravel(), y.ravel(), d_images, d_terms
        arguments = for_images or for_coefficients, *layout(window, images.shape, outputs), *self._tables, *arrays
        threads.launch(patches.run, patches.run_threaded, tasks, arguments)
        return d_images, d_terms


def _term_tables(series: Series, support: Any) -> tuple[Any, ...]:
    """The kernel's monomial table, `groups` and `rights`, for the terms in `support` in their flat order."""
    outputs, lefts, rights = np.nonzero(support)
    first_wave = np.cumsum([0, *(2 * degree for degree in series.degrees)])
    products: list[list[tuple[float, list[int]]]] = []
    rows = []
    for half, used in zip(series.halves, (lefts, rights), strict=True):
        distinct, row = np.unique(used, return_inverse=True)
        rows.append(row + len(products))
        monomials = series.monomials(half)
        for monomial in distinct:
            factors = [first_wave[v] + wave - 1 for v, wave in zip(half, monomials[monomial], strict=True) if wave]
            products.append([(1.0, factors)])
    last = np.flatnonzero(np.diff(outputs * support.shape[1] + lefts, append=-1))
    groups = np.column_stack([outputs[last], rows[0][last], last + 1]).astype(np.int64)
    return *product_table(products), groups, rows[1].astype(np.int64)


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, images: Tensor, coefficients: Tensor, engine: Polynomial, window: Window) -> Tensor:
        ctx.save_for_backward(images, coefficients)
        ctx.engine, ctx.window = engine, window
        return engine.forward_arrays(as_array(images), as_array(coefficients), window)

    @staticmethod
    def backward(ctx: Any, d_y: Tensor) -> Any:
        images, coefficients = saved = ctx.saved_tensors
        if torch.is_grad_enabled():
            return *differentiable_gradients(lambda *t: ctx.engine.plain(*t, ctx.window), saved, d_y), None, None
        arrays = as_array(images), as_array(coefficients), ctx.window, as_array(d_y)
        return *ctx.engine.backward_arrays(*arrays, *ctx.needs_input_grad[:2]), None, None
