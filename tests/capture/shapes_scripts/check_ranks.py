"""One process as rank 0 of 64."""

import resource

import pytest
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from watching import Watch

WIDTH = 16384  # a layer's weight takes 1 GiB


@pytest.fixture(autouse=True)
def group(monkeypatch):
    for name, value in {"RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": "64"}.items():
        monkeypatch.setenv(name, value)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    dist.init_process_group("nccl", device_id=torch.device("cuda:0"))
    dist.barrier(device_ids=[0])
    yield
    dist.destroy_process_group()
    assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before < 300_000


def layers():
    return torch.nn.Sequential(*(torch.nn.Linear(WIDTH, WIDTH, bias=False, device="cuda") for _ in range(3)))


def last_step(model):
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(3):
        with Watch() as watch:
            model(torch.ones(8, WIDTH, device="cuda")).sum().backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
            optimizer.step()
            optimizer.zero_grad()
    return watch


def test_ddp_reduces_a_bucket_for_each_layer():
    watch = last_step(torch.nn.parallel.DistributedDataParallel(layers(), device_ids=[0]))
    assert watch.names.count("allreduce_") == 3


@pytest.mark.parametrize("shape", [None, (8, 8)])
def test_fsdp2_keeps_a_shard(shape):
    model = layers()
    mesh = shape and init_device_mesh("cuda", shape, mesh_dim_names=("replicate", "shard"))
    for module in (*model, model):
        fully_shard(module, mesh=mesh, mp_policy=MixedPrecisionPolicy(param_dtype=torch.bfloat16))
    watch = last_step(model)
    assert model[0].weight.to_local().untyped_storage().nbytes() == (1 << 30) // (8 if shape else 64)
    assert (watch.names.count("_allgather_base_"), watch.names.count("_reduce_scatter_base_")) == (6, 3)
    assert "_foreach_addcdiv_" in watch.names
