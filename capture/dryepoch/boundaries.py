"""Finds where training steps end, from the calls of optimizers."""

import functools
import sys
import traceback
from collections.abc import Callable
from typing import Any, Protocol

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from dryepoch.record.census import identify

# After so many other updates, the optimizer that ended the steps is taken to have left.
PATIENCE = 50
OPTIMIZER_CALL = torch.optim.Optimizer.profile_hook_step(print).__code__


class Listener(Protocol):
    def backward_starts(self, losses: Any) -> None: ...
    def update_starts(self) -> None: ...
    def update_ends(self, optimizer: Any) -> None: ...


class Cycle:
    """A step may call several optimizers, some more often than others. The last to appear ends it."""

    def __init__(self) -> None:
        self._seen: set[int] = set()
        self._last: int | None = None
        self._others = 0

    def update(self, optimizer: int) -> str:
        """What this call does: "ends" a step; "restarts", because the steps so far were not whole; or nothing."""
        self._others += 1
        if optimizer in self._seen and optimizer != self._last and self._others <= PATIENCE:
            return ""
        outcome = "ends" if self._last in {None, optimizer} else "restarts"
        self._seen.add(optimizer)
        self._last, self._others = optimizer, 0
        return outcome


class Watcher:
    """Tells a listener of backward passes and updates. `on_step` hears of each step's end, and if it restarts."""

    def __init__(self, listener: Listener, on_step: Callable[[bool], None] | None) -> None:
        self._listener = listener
        self._on_step = on_step
        self._cycle = Cycle()
        self._open_passes = 0
        self._outcomes: set[str] = set()
        self._plain_backward = torch.autograd.backward

        @functools.wraps(self._plain_backward)
        def backward(tensors: Any, *args: Any, **kwargs: Any) -> Any:
            return self._backward(tensors, *args, **kwargs)

        torch.autograd.backward = backward
        # Lazily, so that a process which never trains does not import the compiler.
        register_optimizer_step_pre_hook(torch._disable_dynamo(lambda *_: listener.update_starts()))
        register_optimizer_step_post_hook(torch._disable_dynamo(lambda own, *_: self._after_update(own)))

    def remove(self) -> None:
        """The optimizer may be going through its hooks just now, so they stay and do nothing."""
        torch.autograd.backward = self._plain_backward
        self._on_step = None

    def _backward(self, tensors: Any, *args: Any, **kwargs: Any) -> Any:
        # Checkpointing may run a backward pass inside another.
        if self._open_passes == 0:
            self._listener.backward_starts(tensors)
        self._open_passes += 1
        try:
            result = self._plain_backward(tensors, *args, **kwargs)
        finally:
            self._open_passes -= 1
        self._end_step()
        return result

    def _after_update(self, optimizer: Any) -> None:
        self._listener.update_ends(optimizer)
        # One optimizer may wrap another.
        if (
            self._on_step
            and sum(frame.f_code is OPTIMIZER_CALL for frame, _ in traceback.walk_stack(sys._getframe())) <= 1
        ):
            self._outcomes |= {self._cycle.update(identify(optimizer))} - {""}
            self._end_step()

    def _end_step(self) -> None:
        """An optimizer that runs in a gradient hook ends its step when the backward pass does."""
        if self._outcomes and self._open_passes == 0 and self._on_step:
            outcomes, self._outcomes = self._outcomes, set()
            self._on_step("restarts" in outcomes)
