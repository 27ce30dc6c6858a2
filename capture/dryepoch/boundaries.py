"""Finds where training steps end, from the calls of backward and of optimizers."""

import functools
from collections.abc import Callable
from typing import Any, Protocol

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook


class Listener(Protocol):
    def backward_starts(self, losses: Any) -> None: ...
    def update_starts(self) -> None: ...
    def update_ends(self, optimizer: Any) -> None: ...


class Cycle:
    """A step may call several optimizers, or one several times. It has ended once, when the first is called again
    after another backward pass. From then on it ends with the call that it ended with then."""

    def __init__(self) -> None:
        self._first: int | None = None
        self._calls: dict[int, int] = {}  # since the latest backward pass
        self._latest: tuple[int, int] | None = None
        self._last: tuple[int, int] | None = None

    def backward(self) -> None:
        self._calls = {}

    def update(self, optimizer: int) -> bool:
        """Whether this call ends a step. The very first call is taken to, for want of knowing better."""
        self._calls[optimizer] = self._calls.get(optimizer, 0) + 1
        call, earlier = (optimizer, self._calls[optimizer]), self._latest
        self._latest = call
        if self._first is None:
            self._first = optimizer
            return True
        if self._last is None and call == (self._first, 1):
            self._last = earlier
        return call == self._last


class Watcher:
    """Tells a listener of backward passes and updates, and calls `on_step` when a step has ended."""

    def __init__(self, listener: Listener, on_step: Callable[[], None] | None) -> None:
        self._listener = listener
        self._on_step = on_step
        self._cycle = Cycle()
        self._open_passes = self._open_updates = 0
        self._step_has_ended = False
        self._plain_backward = torch.autograd.backward

        @functools.wraps(self._plain_backward)
        def backward(tensors: Any, *args: Any, **kwargs: Any) -> Any:
            return self._backward(tensors, *args, **kwargs)

        torch.autograd.backward = backward
        # Lazily, so that a process which never trains does not import the compiler.
        register_optimizer_step_pre_hook(torch._disable_dynamo(lambda *_: self._before_update()))
        register_optimizer_step_post_hook(torch._disable_dynamo(lambda own, *_: self._after_update(own)))

    def remove(self) -> None:
        """The optimizer may be going through its hooks just now, so they stay and do nothing."""
        torch.autograd.backward = self._plain_backward
        self._on_step = None

    def _backward(self, tensors: Any, *args: Any, **kwargs: Any) -> Any:
        # Checkpointing may run a backward pass inside another.
        if self._open_passes == 0:
            self._cycle.backward()
            self._listener.backward_starts(tensors)
        self._open_passes += 1
        try:
            result = self._plain_backward(tensors, *args, **kwargs)
        finally:
            self._open_passes -= 1
        self._end_step()
        return result

    def _before_update(self) -> None:
        self._open_updates += 1
        self._listener.update_starts()

    def _after_update(self, optimizer: Any) -> None:
        self._listener.update_ends(optimizer)
        self._open_updates = max(0, self._open_updates - 1)
        # One optimizer may wrap another.
        if self._open_updates == 0:
            self._step_has_ended |= self._cycle.update(id(optimizer))
            self._end_step()

    def _end_step(self) -> None:
        """An optimizer that runs in a gradient hook ends its step when the backward pass does."""
        if self._step_has_ended and self._open_passes == 0:
            self._step_has_ended = False
            if self._on_step:
                self._on_step()
