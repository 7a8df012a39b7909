"""Where the patches of a quanvolution lie."""

import functools
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor


class Window(NamedTuple):
    """Each field is (vertical, horizontal). Images are (planes, channels, height, width), already padded."""

    size: tuple[int, int]
    stride: tuple[int, int]
    dilation: tuple[int, int]

    @property
    def reach(self) -> tuple[int, int]:
        return self.dilation[0] * (self.size[0] - 1) + 1, self.dilation[1] * (self.size[1] - 1) + 1

    def output_size(self, height: int, width: int) -> tuple[int, int]:
        tall, wide = self.reach
        return (height - tall) // self.stride[0] + 1, (width - wide) // self.stride[1] + 1

    def patches(self, images: Tensor) -> Tensor:
        """One row per patch: its pixels by channel, then row, then column."""
        columns = torch.nn.functional.unfold(images, self.size, dilation=self.dilation, stride=self.stride)
        return columns.transpose(1, 2).flatten(0, 1)

    def maps(self, values: Tensor, images: Tensor) -> Tensor:
        """One row per patch of `images` to (planes, outputs, output height, output width)."""
        shape = images.shape[0], *self.output_size(*images.shape[2:]), values.shape[1]
        return values.reshape(shape).permute(0, 3, 1, 2).contiguous()


@functools.lru_cache(maxsize=64)
def layout(window: Window, shape: tuple[int, ...], outputs: int) -> tuple[Any, Any]:
    """The fused kernel's `geometry` and `taps` for contiguous images of this shape."""
    planes, channels, height, width = shape
    steps = channels * height * width, window.stride[0] * width, window.stride[1]
    channel, row, column = np.indices((channels, *window.size), np.int64).reshape(3, -1)
    taps = (channel * height + row * window.dilation[0]) * width + column * window.dilation[1]
    return np.array([planes, outputs, *window.output_size(height, width), *steps], np.int64), taps
