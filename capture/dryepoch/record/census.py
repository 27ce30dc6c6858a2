"""What the process holds as a step begins: its models, optimizers and other tensors, and a name for each."""

import gc
from collections import Counter
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils.data.dataloader import _BaseDataLoaderIter

from dryepoch.record.graph import Step
from dryepoch.record.storages import Storages, plain_parts

# What DDP, FSDP, torch.compile and activation checkpointing call the module that they wrap.
WRAPPED = {"_orig_mod", "_fsdp_wrapped_module", "_checkpoint_wrapped_module"}


class Census:
    """Holds ids and names only."""

    def __init__(self, step: Step, storages: Storages, trained: set[int], counts_strays: bool) -> None:
        """`trained` has the ids of the parameters that optimizers have updated so far."""
        self._step = step
        self._storages = storages
        self.module_names: dict[int, str] = {}
        self.parameter_names: dict[int, str] = {}
        wanted = (torch.Tensor, torch.nn.Module, torch.optim.Optimizer, _BaseDataLoaderIter)
        # By type(), because isinstance() wakes lazy modules and proxies.
        objects = [found for found in gc.get_objects() if issubclass(type(found), wanted)]
        for prefix, root in _roots([found for found in objects if isinstance(found, torch.nn.Module)], trained):
            self._name_model(prefix, root)
        for found in objects:
            if isinstance(found, torch.optim.Optimizer) and "param_groups" in vars(found):
                self._name_state(found)
            elif isinstance(found, _BaseDataLoaderIter):
                step.batch_hints.add(getattr(found._index_sampler, "batch_size", None) or 0)
        for found in objects if counts_strays else []:
            if isinstance(found, torch.Tensor):
                self._label(found, "other", "")

    def _label(self, tensor: Any, kind: str, name: str) -> None:
        for part in filter(self._storages.on_device, plain_parts(tensor)):
            view = self._storages.note(part)
            if name:
                self._step.named.setdefault(name, view)
            if view.storage.kind == "activation":
                view.storage.kind, view.storage.name = kind, name

    def _name_parameter(self, parameter: Any, name: str) -> None:
        if id(parameter) in self.parameter_names:
            return
        self.parameter_names[id(parameter)] = name
        self._label(parameter, "parameter", name)
        if parameter.is_leaf and parameter.grad is not None:
            self._label(parameter.grad, "other", f"{name}.old_grad")

    def _name_model(self, prefix: str, root: Any) -> None:
        for path, module in root.named_modules(prefix=prefix):
            name = ".".join(part for part in path.split(".") if part not in WRAPPED)
            self.module_names.setdefault(id(module), name)
            stem = f"{name}." if name else ""
            for own_name, parameter in module.named_parameters(recurse=False):
                self._name_parameter(parameter, stem + own_name)
            for own_name, buffer in module.named_buffers(recurse=False):
                self._label(buffer, "buffer", stem + own_name)

    def _name_state(self, optimizer: Any) -> None:
        for parameter in parameters_of(optimizer):
            self._name_parameter(parameter, f"parameter{len(self.parameter_names)}")
            for key, value in optimizer.state.get(parameter, {}).items():
                if isinstance(value, torch.Tensor):
                    self._label(value, "optimizer", f"{self.parameter_names[id(parameter)]}.{key}")


def parameters_of(optimizer: Any) -> list[Any]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def identify(optimizer: Any) -> int:
    """By what it updates: a script may make it anew each round, and ZeRO calls one for each shard in turn."""
    return next((id(group["params"][0]) for group in optimizer.param_groups if group["params"]), 0)


def _roots(modules: list[Any], trained: set[int]) -> Iterator[tuple[str, Any]]:
    """The models. The one that trains most goes without a prefix, so that its names are its state_dict's."""
    modules = [module for module in modules if "_modules" in vars(module)]
    children = {id(child) for module in modules for child in module._modules.values()}
    roots = [module for module in modules if id(module) not in children]
    roots = [root.module if isinstance(root, torch.nn.parallel.DistributedDataParallel) else root for root in roots]
    roots.sort(key=lambda root: (-_trained_size(root, trained), -len(list(root.modules())), type(root).__name__))
    seen: Counter[str] = Counter()
    for index, root in enumerate(roots):
        kind = type(root).__name__
        seen[kind] += 1
        yield ("" if index == 0 else kind if seen[kind] == 1 else f"{kind}{seen[kind]}"), root


def _trained_size(root: Any, trained: set[int]) -> int:
    """With a loop that has no optimizer, what has a gradient counts."""
    return sum(p.numel() for p in root.parameters() if (id(p) in trained if trained else p.grad is not None))
