"""A circuit as a convolution."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import torch
from torch import Tensor

from quanvex.circuits import BaseCircuit, Noise
from quanvex.engines.choice import RowEngine, patch_engine
from quanvex.engines.polynomial import Polynomial
from quanvex.engines.window import Window
from quanvex.errors import QuanvexError, unknown
from quanvex.nn.base import CircuitLayer

Pair = int | Sequence[int]

_PADDING_MODES = {"zeros": "constant", "reflect": "reflect", "replicate": "replicate", "circular": "circular"}


class Quanv2d(CircuitLayer):
    """Runs the circuit on every patch: (N, C, H, W) to (N, C', H', W'), with the shape rules of `Conv2d`.

    The circuit's inputs are a patch's pixels by channel, then row, then column. A circuit with as many inputs as one
    channel's patch is applied to each channel in turn, and one with k times as many to k channels at a time, always
    with the same weights. So C' = (C / k) * n_outputs, with the outputs of the first k channels first.
    """

    def __init__(
        self,
        circuit: BaseCircuit,
        kernel_size: Pair,
        stride: Pair = 1,
        padding: Pair | str = 0,
        dilation: Pair = 1,
        *,
        padding_mode: str = "zeros",
        noise: Noise | None = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(circuit, device, dtype)
        self.kernel_size = _pair("kernel_size", kernel_size, 1)
        self.stride = _pair("stride", stride, 1)
        self.dilation = _pair("dilation", dilation, 1)
        self.padding = padding if isinstance(padding, str) else _pair("padding", padding, 0)
        if padding_mode not in _PADDING_MODES:
            raise unknown("padding_mode", padding_mode, _PADDING_MODES)
        self.padding_mode = padding_mode
        self._window = Window(self.kernel_size, self.stride, self.dilation)
        self._margins = _margins(self.padding, self._window)
        pixels = self.kernel_size[0] * self.kernel_size[1]
        self._channels, rest = divmod(circuit.n_inputs, pixels)
        if rest or not self._channels:
            raise QuanvexError(
                f"A {self.kernel_size[0]}x{self.kernel_size[1]} patch needs a circuit with {pixels} inputs, or a "
                f"multiple of that for several channels, but this one has {circuit.n_inputs}."
            )
        self._set_noise(noise)

    def _choose_engine(self, circuit: BaseCircuit) -> Polynomial | RowEngine:
        return patch_engine(circuit, self.noise.depolarising)

    def _run(self, x: Tensor, w: Tensor) -> Tensor:
        if x.ndim == 3:
            return self._run(x[None], w)[0]
        if x.ndim != 4 or not x.shape[1] or x.shape[1] % self._channels:
            raise QuanvexError(
                f"Quanv2d takes (N, C, H, W) with C a multiple of {self._channels}, but got shape {tuple(x.shape)}."
            )
        if any(self._margins):
            x = torch.nn.functional.pad(x, self._margins, _PADDING_MODES[self.padding_mode])
        batch, channels, height, width = x.shape
        if min(self._window.output_size(height, width)) < 1:
            raise QuanvexError(f"A patch spans {self._window.reach} pixels, but the padded image has {height, width}.")
        groups = channels // self._channels
        if groups == 1:
            return self._apply_to(x, w)
        maps = self._apply_to(x.reshape(batch * groups, self._channels, height, width), w)
        return maps.reshape(batch, groups * maps.shape[1], *maps.shape[2:])

    def _apply_to(self, planes: Tensor, w: Tensor) -> Tensor:
        if isinstance(self._engine, Polynomial):
            return self._detect(self._engine(planes, w, self._window))
        return self._window.maps(self._detect(self._engine(self._window.patches(planes), w)), planes)

    def extra_repr(self) -> str:
        return (
            f"{self.circuit!r}, kernel_size={self.kernel_size}, stride={self.stride}, padding={self.padding!r}, "
            f"dilation={self.dilation}, engine={self.engine!r}"
        )


def _pair(name: str, value: Any, least: int) -> tuple[int, int]:
    values = list(value) if isinstance(value, Sequence) else [value, value]
    if len(values) != 2 or not all(isinstance(v, Integral) and int(v) >= least for v in values):
        raise QuanvexError(f"{name} is a whole number of at least {least}, or a pair of them, but got {value!r}.")
    return int(values[0]), int(values[1])


def _margins(padding: tuple[int, int] | str, window: Window) -> tuple[int, int, int, int]:
    """Left, right, top and bottom."""
    if not isinstance(padding, str):
        return padding[1], padding[1], padding[0], padding[0]
    if padding == "valid":
        return 0, 0, 0, 0
    if padding != "same":
        raise unknown("padding", padding, ["same", "valid"])
    if window.stride != (1, 1):
        raise QuanvexError(f"padding='same' needs a stride of 1, but got {window.stride}.")
    tall, wide = window.reach
    return (wide - 1) // 2, wide // 2, (tall - 1) // 2, tall // 2
