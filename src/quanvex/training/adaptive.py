"""The optimiser of Ajlouni et al., "Medical image diagnosis based on adaptive Hybrid Quantum CNN"."""

import math

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT

from quanvex.errors import QuanvexError

_CAP = 0.99


class AdaptiveSGD(torch.optim.SGD):
    """SGD whose momentum follows the loss. Call `observe` after each epoch with its validation loss E_t.

        momentum = limit / (1 + exp(-(E_t + E_t-1)))

    It starts at `limit` and falls to half of that as the loss goes to 0. The paper prints a minus in the denominator,
    which passes 1 as the loss falls: `printed` gives that form, capped at 0.99. Each epoch also multiplies the
    learning rate by `decay`.
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float = 0.01,
        *,
        limit: float = 0.9,
        decay: float = 0.99,
        printed: bool = False,
        weight_decay: float = 0.0,
    ) -> None:
        if not (0 < limit < 1 and 0 < decay <= 1):
            raise QuanvexError(f"AdaptiveSGD needs 0 < limit < 1 and 0 < decay <= 1, but got {limit} and {decay}.")
        super().__init__(params, lr, momentum=limit, weight_decay=weight_decay)
        # In the groups, so that `state_dict` carries them.
        own = {"limit": limit, "decay": decay, "printed": printed, "last_loss": None}
        self.defaults.update(own)
        for group in self.param_groups:
            group.update(own | group)

    def observe(self, loss: float | Tensor) -> None:
        """The first loss stands in for the one before it."""
        value = loss.item() if isinstance(loss, Tensor) else float(loss)
        if not 0 <= value < math.inf:
            raise QuanvexError(f"The momentum follows a finite loss of 0 or more, but got {value}.")
        for group in self.param_groups:
            fading = math.exp(-value - (value if group["last_loss"] is None else group["last_loss"]))
            if group["printed"]:
                group["momentum"] = min(group["limit"] / max(1 - fading, 1e-12), _CAP)
            else:
                group["momentum"] = group["limit"] / (1 + fading)
            group["lr"] *= group["decay"]
            group["last_loss"] = value
