"""What the engines share to move between their plain PyTorch form and their fused kernel."""

from collections.abc import Callable

import torch
from torch import Tensor

from quanvex.engines.kernels.arithmetic import Array


def is_traced() -> bool:
    """Say whether export, `torch.jit.trace` or a `torch.func` transform is running. Those cannot see into a kernel."""
    return torch.compiler.is_exporting() or torch._C._is_tracing() or torch._C._are_functorch_transforms_active()


def differentiable_gradients(
    plain: Callable[..., Tensor], tensors: tuple[Tensor, ...], d_output: Tensor
) -> tuple[Tensor | None, ...]:
    """Return the gradients of `plain(*tensors)` with a graph of their own, which second derivatives need.

    There is one for each tensor, or None if the tensor needs none.
    """
    # Views, so that each gradient is a partial one even if one tensor was computed from the other.
    views = [tensor.view_as(tensor) for tensor in tensors]
    wanted = [view for view in views if view.requires_grad]
    output = plain(*views)
    gradients = iter(torch.autograd.grad(output, wanted, d_output, create_graph=True, materialize_grads=True))
    return tuple(next(gradients) if view.requires_grad else None for view in views)


def as_array(tensor: Tensor) -> Array:
    """Return a CPU tensor's values as the contiguous NumPy array that kernels take, without a copy if possible."""
    return tensor.detach().resolve_neg().contiguous().numpy()


def drawn_seed() -> int:
    """Draw a seed for NumPy or a kernel from PyTorch's generator, so that `torch.manual_seed` fixes their draws."""
    return int(torch.empty((), dtype=torch.int64, device="cpu").random_())
