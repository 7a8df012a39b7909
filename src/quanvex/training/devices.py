"""Where and at what precision to compute."""

import functools
from contextlib import AbstractContextManager
from typing import Any

import torch

from quanvex.errors import QuanvexError


def check_device(name: str) -> torch.device:
    try:
        device = torch.device(name)
        torch.ones(1, device=device).item()
    except Exception as error:  # PyTorch raises a different type for each way to lack a device
        reason = str(error).strip().splitlines()[0].rstrip(".")
        raise QuanvexError(f"The device {name!r} cannot be used: {reason}. Use --device cpu.") from None
    return device


@functools.cache
def fast_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and (torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported())


def precision(device: torch.device, mixed: bool) -> AbstractContextManager[Any]:
    return torch.autocast(device.type, torch.bfloat16, enabled=mixed and fast_bfloat16(device))
