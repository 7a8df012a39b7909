"""Try a layer of the user's own on random inputs, and refuse one that would not be saved as it was scored."""

import torch
from torch import Tensor, nn

from quanvex.errors import QuanvexError
from quanvex.models.layers import Layer
from quanvex.nn.base import CircuitLayer
from quanvex.nn.converted import ConvertedLayer
from quanvex.nn.swapping import circuit_layers, swap_circuits
from quanvex.training.devices import seeded

_CPU = torch.device("cpu")
_SAMPLES = 8
_OUR_FORWARDS = (CircuitLayer.forward, ConvertedLayer.forward)


def require_reproducible(layer: Layer, shape: tuple[int, ...]) -> None:
    """Check that seeds, `state_dict` and a sample alone decide the layer's output. `shape` is that of one sample."""
    name = "Your module" if layer.is_module else layer.kind
    module, again, other = (_built(layer, seed) for seed in (0, 0, 1))
    if any(type(inner).forward not in _OUR_FORWARDS for inner in circuit_layers(module)):
        raise QuanvexError(
            f"{name} overrides a circuit layer's `forward`, which its classical twin would lose. Derive it from "
            "torch.nn.Module, and let it hold the circuit layer."
        )
    if not all(map(_close, module.state_dict().values(), again.state_dict().values())):
        raise QuanvexError(f"{name} starts otherwise with the same seed. Draw its random numbers from PyTorch.")
    with seeded(_CPU, "probation"), torch.no_grad():
        inputs = torch.rand(_SAMPLES * shape[0], *shape[1:])
        if hasattr(module, "fit"):
            module.fit(inputs.clone())  # type: ignore[operator]
        for _ in range(3):
            module.train()(inputs.clone())
        expected = module.eval()(inputs.clone())
        if not _close(module(inputs.clone()), expected):
            raise QuanvexError(
                f"{name} gives two answers for one input outside training. Tie any dropout to self.training."
            )
        alone = module(inputs[: shape[0]].clone())
        if alone.ndim != expected.ndim:
            raise QuanvexError(f"{name} drops the batch axis of a single sample, as squeeze() without an axis does.")
        if not _close(alone, expected[: len(alone)]):
            raise QuanvexError(f"{name} answers for a sample otherwise alone than in a batch, outside training.")
        if not _restores(other, module) or not _close(other.eval()(inputs.clone()), expected):
            raise QuanvexError(
                f"{name} has state that its state_dict does not restore, so a saved model would answer "
                "otherwise. Keep it in parameters, or in buffers that get their size in __init__."
            )


def _built(layer: Layer, seed: int) -> nn.Module:
    with seeded(_CPU, "probation", seed):
        return swap_circuits(layer.build(), lambda circuit_layer: circuit_layer.under(None))


def _restores(fresh: nn.Module, trained: nn.Module) -> bool:
    try:
        fresh.load_state_dict(trained.state_dict())
    except RuntimeError:
        return False
    return True


def _close(first: Tensor, second: Tensor) -> bool:
    """Compare two tensors, allowing for the rounding by which sums differ with the size of a batch."""
    scale = first.double().nan_to_num(0, 0, 0).abs().max().item() if first.numel() else 0
    alike = first.shape == second.shape
    return alike and torch.allclose(first.double(), second.double(), rtol=0, atol=1e-4 * scale, equal_nan=True)
