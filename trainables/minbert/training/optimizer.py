"""AdamW (Loshchilov and Hutter 2019), with clipping and loss scaling folded into its step."""

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.optim.adamw import adamw

BETA1, BETA2, EPS = 0.9, 0.999, 1e-6
FEW_TENSORS = 4  # as in a step of one head, where a call to torch's AdamW outweighs its work


def adamw_update(
    weight: Tensor, grad: Tensor, mean: Tensor, square: Tensor, step: int, lr: float, decay: float
) -> None:
    """Apply one AdamW step, with the bias correction in the step size (Kingma and Ba 2015)."""
    mean.lerp_(grad, 1 - BETA1)
    square.mul_(BETA2).addcmul_(grad, grad, value=1 - BETA2)
    step_size = lr * math.sqrt(1 - BETA2**step) / (1 - BETA1**step)
    weight.mul_(1 - lr * decay).addcdiv_(mean, square.sqrt().add_(EPS), value=-step_size)


class AdamW:
    """AdamW that decays only matrices, and never reads a value back from the device.

    A step skips any parameter that got no gradient, such as the head of another task.
    """

    def __init__(
        self,
        parameters: Iterable[Tensor],
        weight_decay: float,
        max_grad_norm: float = 0.0,
        scales_loss: bool = False,
        fused: bool = True,
    ) -> None:
        self.parameters = list(parameters)
        self.weight_decay, self.max_grad_norm = weight_decay, max_grad_norm
        self.device = self.parameters[0].device
        self.fused = fused and self.device.type != "mps"
        self.steps = [0] * len(self.parameters)
        self.moments: dict[int, tuple[Tensor, Tensor]] = {}
        # fp16 gradients underflow unless the loss is scaled up first.
        self.loss_scale = torch.full((), 2.0**12, device=self.device) if scales_loss else None

    def backward(self, loss: Tensor) -> None:
        (loss if self.loss_scale is None else loss * self.loss_scale).backward()

    @torch.no_grad()
    def step(self, lr: float, loss_weight: float = 1.0) -> None:
        """Apply the gradients, and clear them.

        The clipping norm grows with `loss_weight`, since clipping would otherwise undo the weight.
        """
        grads = {i: p.grad for i, p in enumerate(self.parameters) if p.grad is not None}
        if not grads:
            return
        divisor, overflow = self._inspect(list(grads.values()), loss_weight)
        groups = defaultdict(list)
        for index, grad in grads.items():
            weight = self.parameters[index]
            if index not in self.moments:
                self.moments[index] = torch.zeros_like(weight), torch.zeros_like(weight)
            self.steps[index] += 1
            decay = self.weight_decay if weight.dim() > 1 else 0.0
            if decay and overflow is None and len(grads) <= FEW_TENSORS:
                weight.mul_(1 - lr * decay)  # so that one call serves the weight and the bias
                decay = 0.0
            groups[self.steps[index], decay].append((weight, grad, *self.moments[index]))
            weight.grad = None
        update = self._update_fused if self.fused else self._update_plain
        for (step, decay), group in groups.items():
            update(group, step, lr, decay, divisor, overflow)

    def _inspect(self, grads: list[Tensor], weight: float) -> tuple[Tensor | None, Tensor | None]:
        """Return what to divide the gradients by, and whether fp16 overflowed."""
        scale = self.loss_scale
        if scale is None and not self.max_grad_norm:
            return None, None
        norm = _total_norm(grads)
        divisor = torch.ones_like(norm) if scale is None else scale
        if self.max_grad_norm:
            divisor = torch.maximum(divisor, norm / (self.max_grad_norm * weight))
        if scale is None:
            return divisor, None
        overflow = ~norm.isfinite()
        # Halved on an overflow, and doubled over a thousand steps without one.
        self.loss_scale = torch.where(overflow, scale / 2, scale * 2**0.001)
        return divisor, overflow.float()

    def _update_plain(
        self, group: list[Any], step: int, lr: float, decay: float, divisor: Any, overflow: Any
    ) -> None:
        if overflow is None or not overflow:
            for weight, grad, mean, square in group:
                grad = grad if divisor is None else grad / divisor
                adamw_update(weight, grad, mean, square, step, lr, decay)

    def _update_fused(
        self, group: list[Any], step: int, lr: float, decay: float, divisor: Any, overflow: Any
    ) -> None:
        """Do `adamw_update` with torch's fused kernel, in one pass over memory.

        torch corrects the second moment before it adds eps, so eps must be corrected too.
        """
        weights, grads, means, squares = map(list, zip(*group, strict=True))
        # torch adds 1 to each count before it uses it.
        steps = list(torch.full((len(group),), step - 1.0, device=self.device).unbind())
        adamw(
            *(weights, grads, means, squares, [], steps),
            fused=True,
            lr=lr,
            beta1=BETA1,
            beta2=BETA2,
            weight_decay=decay,
            eps=EPS / math.sqrt(1 - BETA2**step),
            amsgrad=False,
            maximize=False,
            grad_scale=divisor,
            found_inf=overflow,
        )

    def state_dict(self) -> dict[str, Any]:
        return {"steps": self.steps, "moments": self.moments, "loss_scale": self.loss_scale}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.steps = list(state["steps"])
        self.moments = {
            index: (mean.to(self.device), square.to(self.device))
            for index, (mean, square) in state["moments"].items()
        }
        if self.loss_scale is not None and state["loss_scale"] is not None:
            self.loss_scale = state["loss_scale"].to(self.device)


def _total_norm(grads: list[Tensor]) -> Tensor:
    if grads[0].device.type == "cpu":  # where a dot product is several times faster than a norm
        return torch.stack([grad.flatten() @ grad.flatten() for grad in grads]).sum().sqrt()
    return torch.nn.utils.get_total_norm(grads)
