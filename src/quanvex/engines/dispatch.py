"""When an engine may leave plain PyTorch for a hand-written forward and backward pass."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def is_traced() -> bool:
    """Whether export, `torch.jit.trace` or a `torch.func` transform is watching, which see PyTorch operations only."""
    return torch.compiler.is_exporting() or torch._C._is_tracing() or torch._C._are_functorch_transforms_active()


def differentiable_gradients(
    plain: Callable[..., Tensor], tensors: tuple[Tensor, ...], d_output: Tensor
) -> tuple[Tensor | None, ...]:
    """Gradients through an engine's plain form, for a backward pass that will itself be differentiated."""
    # Views, so that each gradient is a partial one even if one tensor was computed from the other.
    views = [tensor.view_as(tensor) for tensor in tensors]
    wanted = [view for view in views if view.requires_grad]
    found = iter(torch.autograd.grad(plain(*views), wanted, d_output, create_graph=True, materialize_grads=True))
    return tuple(next(found) if view.requires_grad else None for view in views)


def as_array(tensor: Tensor) -> Any:
    return tensor.detach().resolve_neg().contiguous().numpy()
