"""One small network, trained in each of the ways that are hard to record."""

import os
from dataclasses import dataclass, field
from importlib import import_module

import torch
from torch import nn
from torch.nn.functional import mse_loss
from torch.utils.checkpoint import checkpoint

from dryepoch.workloads.training import Training, staged

MICROBATCHES = 3


class Block(nn.Sequential):
    def __init__(self, width: int) -> None:
        super().__init__(nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return features + super().forward(features)


@dataclass
class AccumulatingTraining(Training):
    scaler: torch.amp.GradScaler = field(kw_only=True)

    def step(self, index: int) -> torch.Tensor:
        self.optimizer.zero_grad()
        for microbatch in range(MICROBATCHES):
            batch = self.fetch(index * MICROBATCHES + microbatch)
            with torch.autocast(self.device, torch.float16 if self.device == "cuda" else torch.bfloat16):
                loss = self.loss(self.model, *batch) / MICROBATCHES
            self.scaler.scale(loss).backward()
        self.scaler.step(self.optimizer)
        self.scaler.update()
        return loss.detach() * MICROBATCHES


def compiled(device: str, batch: int, small: bool) -> Training:
    return _regression(torch.compile(_network(device, small, depth=1 if small else 2)), device, batch, small)


def accumulate(device: str, batch: int, small: bool) -> Training:
    """Mixed precision, gradient accumulation and activation checkpointing."""
    plain = _regression(_network(device, small), device, batch, small)
    # From the default scale, the first steps can overflow and be skipped.
    scaler = torch.amp.GradScaler(device, init_scale=1024.0, enabled=device == "cuda")
    return AccumulatingTraining(plain.model, plain.optimizer, plain.batches, _checkpointed_loss, device, scaler=scaler)


def ddp(device: str, batch: int, small: bool) -> Training:
    _join_job(device)
    return _regression(nn.parallel.DistributedDataParallel(_network(device, small)), device, batch, small)


def fsdp(device: str, batch: int, small: bool) -> Training:
    _join_job(device)
    mesh = torch.distributed.init_device_mesh(device, (torch.distributed.get_world_size(),))
    model = _network(device, small)
    for module in [*model, model]:
        import_module("torch.distributed.fsdp").fully_shard(module, mesh=mesh)
    return _regression(model, device, batch, small)


def _join_job(device: str) -> None:
    if "LOCAL_RANK" not in os.environ:
        raise SystemExit("this workload is distributed: start it with torchrun -m dryepoch.workloads")
    if device == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    torch.distributed.init_process_group("nccl" if device == "cuda" else "gloo")


def _width(small: bool) -> int:
    return 128 if small else 1024


def _network(device: str, small: bool, depth: int = 4) -> nn.Module:
    with torch.device(device):
        return nn.Sequential(*(Block(_width(small)) for _ in range(depth)))


def _regression(model: nn.Module, device: str, batch: int, small: bool) -> Training:
    torch.manual_seed(1 + int(os.environ.get("RANK", "0")))
    batches = ((torch.randn(batch, _width(small)), torch.randn(batch, _width(small))) for _ in range(2))
    return Training(model, torch.optim.AdamW(model.parameters(), lr=1e-4), staged(batches, device), _loss, device)


def _loss(model: nn.Module, features: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    return mse_loss(model(features), targets)


def _checkpointed_loss(model: nn.Module, features: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    for block in model:
        features = checkpoint(block, features, use_reentrant=False)
    return mse_loss(features, targets)
