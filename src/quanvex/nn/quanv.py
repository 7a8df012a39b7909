"""A circuit as a convolution."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import torch
from torch import Tensor

from quanvex.circuits import BaseCircuit, Noise
from quanvex.engines.choice import RowEngine, patch_engine
from quanvex.engines.patch_layout import PatchLayout
from quanvex.engines.polynomial import Polynomial
from quanvex.errors import QuanvexError, unknown
from quanvex.nn.base import CircuitLayer

Pair = int | Sequence[int]

# From the names that `Conv2d` takes to those that `torch.nn.functional.pad` takes.
_PADDING_MODES = {"zeros": "constant", "reflect": "reflect", "replicate": "replicate", "circular": "circular"}


class Quanv2d(CircuitLayer):
    """A quanvolution (quantum convolution): a layer that runs a circuit on every patch of an image.

    It maps (N, C, H, W) to (N, C', H', W'), or the same without N. H' and W' are those of `torch.nn.Conv2d`. There
    are gradients for the images and for the parameter `weight`, of shape (n_weights,).

    The circuit's inputs are a patch's pixels by channel, then row, then column. A circuit with as many inputs as one
    channel's patch is applied to each channel in turn, and one with k times as many to k channels at a time, always
    with the same weights. So C' = (C / k) * n_outputs, with the outputs of the first k channels first.

    Args:
        circuit: A `qx.Circuit` or `qx.PhotonicCircuit` with at least one observable. The layer keeps a copy.
        kernel_size: The size of a patch. This and the next three are each one number or (vertical, horizontal).
        stride: The step from one patch to the next.
        padding: The pixels to add on each side; or "valid" for none, or "same" to keep the size at a stride of 1.
        dilation: The step between the pixels of a patch.
        padding_mode: "zeros", "reflect", "replicate" or "circular".
        noise: A `qx.Noise` to simulate. Shots are drawn for each patch.
        device: The PyTorch device of the weights.
        dtype: The precision of the weights.

    Examples:
        >>> import torch
        >>> import quanvex as qx
        >>> layer = qx.nn.Quanv2d(qx.circuits.ry_cx_circuit(qubits=4), kernel_size=2, stride=2)
        >>> layer(torch.rand(8, 3, 28, 28)).shape  # 4 outputs for each of 3 channels
        torch.Size([8, 12, 14, 14])
        >>> layer.engine
        'polynomial'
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
        self.kernel_size = _as_pair("kernel_size", kernel_size, 1)
        self.stride = _as_pair("stride", stride, 1)
        self.dilation = _as_pair("dilation", dilation, 1)
        self.padding = padding if isinstance(padding, str) else _as_pair("padding", padding, 0)
        if padding_mode not in _PADDING_MODES:
            raise unknown("padding_mode", padding_mode, _PADDING_MODES)
        self.padding_mode = padding_mode
        self._layout = PatchLayout(self.kernel_size, self.stride, self.dilation)
        self._margins = _margins(self.padding, self._layout)
        pixels = self.kernel_size[0] * self.kernel_size[1]
        self._channels_per_plane, rest = divmod(circuit.n_inputs, pixels)
        if rest or not self._channels_per_plane:
            raise QuanvexError(
                f"A {self.kernel_size[0]}x{self.kernel_size[1]} patch needs a circuit with {pixels} inputs, or a "
                f"multiple of that for several channels, but this one has {circuit.n_inputs}."
            )
        self._set_noise(noise)

    def _choose_engine(self, circuit: BaseCircuit) -> Polynomial | RowEngine:
        return patch_engine(circuit, self.noise)

    def _run(self, x: Tensor, w: Tensor) -> Tensor:
        if x.ndim == 3:
            return self._run(x[None], w)[0]
        if x.ndim != 4 or not x.shape[1] or x.shape[1] % self._channels_per_plane:
            raise QuanvexError(
                f"Quanv2d takes (N, C, H, W) with C a multiple of {self._channels_per_plane}, "
                f"but got shape {tuple(x.shape)}."
            )
        if any(self._margins):
            x = torch.nn.functional.pad(x, self._margins, _PADDING_MODES[self.padding_mode])
        batch, channels, height, width = x.shape
        if min(self._layout.output_size(height, width)) < 1:
            raise QuanvexError(f"A patch spans {self._layout.span} pixels, but the padded image has {height, width}.")
        planes_per_image = channels // self._channels_per_plane
        if planes_per_image == 1:
            return self._run_on_planes(x, w)
        maps = self._run_on_planes(x.reshape(batch * planes_per_image, self._channels_per_plane, height, width), w)
        return maps.reshape(batch, planes_per_image * maps.shape[1], *maps.shape[2:])

    def _run_on_planes(self, planes: Tensor, w: Tensor) -> Tensor:
        """Return the feature maps of padded planes, each of which has the channels that the circuit reads at once."""
        if isinstance(self._engine, Polynomial):
            return self._detect(self._engine(planes, w, self._layout))
        values = self._run_rows(self._layout.patches(planes), w)
        return self._layout.feature_maps(values, planes)

    def extra_repr(self) -> str:
        """Describe the circuit, the patches and the engine, for `print(layer)`."""
        return (
            f"{self.circuit!r}, kernel_size={self.kernel_size}, stride={self.stride}, padding={self.padding!r}, "
            f"dilation={self.dilation}, engine={self.engine!r}"
        )


def _as_pair(name: str, value: Any, least: int) -> tuple[int, int]:
    """Return the argument called `name` as (vertical, horizontal), and check that both are at least `least`."""
    values = list(value) if isinstance(value, Sequence) else [value, value]
    if len(values) != 2 or not all(isinstance(number, Integral) and int(number) >= least for number in values):
        raise QuanvexError(f"{name} is a whole number of at least {least}, or a pair of them, but got {value!r}.")
    return int(values[0]), int(values[1])


def _margins(padding: tuple[int, int] | str, layout: PatchLayout) -> tuple[int, int, int, int]:
    """Return the pixels to add at the left, right, top and bottom."""
    if not isinstance(padding, str):
        vertical, horizontal = padding
        return horizontal, horizontal, vertical, vertical
    if padding == "valid":
        return 0, 0, 0, 0
    if padding != "same":
        raise unknown("padding", padding, ["same", "valid"])
    if layout.stride != (1, 1):
        raise QuanvexError(f"padding='same' needs a stride of 1, but got {layout.stride}.")
    height, width = layout.span
    return (width - 1) // 2, width // 2, (height - 1) // 2, height // 2
