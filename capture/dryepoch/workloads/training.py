"""The training step that the workloads share."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import torch

Batch = tuple[torch.Tensor, ...]


@dataclass
class Training:
    model: torch.nn.Module
    optimizer: torch.optim.Optimizer
    # In host memory, and used in turn.
    batches: list[Batch]
    # Takes the model, then a batch's tensors on the device.
    loss: Callable[..., torch.Tensor]
    device: str
    max_gradient_norm: float | None = None
    # Reading the loss, as a script that logs it does, makes the host wait for the device.
    reads_loss: bool = False

    def fetch(self, index: int) -> list[torch.Tensor]:
        return [tensor.to(self.device, non_blocking=True) for tensor in self.batches[index % len(self.batches)]]

    def step(self, index: int) -> Any:
        """Trains on the batch of this index. Returns the loss: a tensor, or a float if it is read."""
        batch = self.fetch(index)
        self.optimizer.zero_grad()
        loss = self.loss(self.model, *batch)
        loss.backward()
        if self.max_gradient_norm:
            torch.nn.utils.clip_grad_norm_(self.model.parameters(), self.max_gradient_norm)
        self.optimizer.step()
        return loss.item() if self.reads_loss else loss.detach()

    def run(self, steps: range) -> Any:
        """Returns the last loss. As in most scripts, each lives through the next step."""
        for index in steps:
            loss = self.step(index)
        return loss

    def close(self) -> None:
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            torch.distributed.destroy_process_group()


def staged(batches: Iterable[Batch], device: str) -> list[Batch]:
    """Batches as a data loader hands them over: pinned, if they go to a GPU."""
    return [tuple(tensor.pin_memory() if device == "cuda" else tensor for tensor in batch) for batch in batches]
