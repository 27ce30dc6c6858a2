"""Process groups that move no data, so that one process can play one rank of many."""

import os
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh

from .patching import Function, around
from .report import place, remark


def finished_work(tensors: list[Any]) -> Any:
    """DDP takes its gradients from the all-reduce's future, which the fake backend leaves empty."""
    future = torch.futures.Future()
    future.set_result(tensors)
    return torch._C._distributed_c10d._create_work_from_future(future).boxed()


def _init_process_group(
    original: Function, backend: Any = None, init_method: Any = None, timeout: Any = None, *args: Any, **kwargs: Any
) -> None:
    from torch.testing._internal.distributed import fake_pg  # registers the backend

    given = {**dict(zip(("world_size", "rank"), args, strict=False)), **kwargs}
    size, rank = (given.get(name, -1) for name in ("world_size", "rank"))
    size = size if size >= 0 else int(os.environ.get("WORLD_SIZE", "1"))
    rank = rank if rank >= 0 else int(os.environ.get("RANK", "0"))
    original("fake", world_size=size, rank=rank, store=fake_pg.FakeStore())


def _new_group(original: Function, ranks: Any = None, timeout: Any = None, *args: Any, **kwargs: Any) -> Any:
    return original(ranks, timeout, group_desc=kwargs.get("group_desc"))


def _broadcast_objects(original: Function, objects: Any, src: Any = None, *args: Any, **kwargs: Any) -> None:
    if dist.get_rank() == (src or 0):
        original(objects, src, *args, **kwargs)
    else:
        remark(f"{place()} expects objects from another rank; none came, and this rank kept its own.")


def _mesh(original: Function, self: Any, device_type: str, *args: Any, **kwargs: Any) -> None:
    original(self, "cpu", *args, **kwargs)


def _data_parallel(
    original: Function, self: Any, module: Any, device_ids: Any = None, output_device: Any = None, *args: Any, **kw: Any
) -> None:
    original(self, module, None, None, *args, **kw)


def _keep_batch_norm(original: Function, module: Any, *args: Any, **kwargs: Any) -> Any:
    remark("SyncBatchNorm was recorded as plain batch norm, without its collectives; it runs only on a GPU.")
    return module


def install() -> None:
    for module in (dist, dist.distributed_c10d, dist.device_mesh):
        around(module, "init_process_group")(_init_process_group)
    around(dist, "new_group")(_new_group)
    around(dist, "broadcast_object_list")(_broadcast_objects)
    around(dist, "barrier")(lambda original, group=None, async_op=False, *args, **kwargs: original(group, async_op))
    around(torch.nn.SyncBatchNorm, "convert_sync_batchnorm")(_keep_batch_norm)
    around(DeviceMesh, "__init__")(_mesh)
    around(torch.nn.parallel.DistributedDataParallel, "__init__")(_data_parallel)
