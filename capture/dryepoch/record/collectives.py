"""What a torch.distributed operator moves, and among whom."""

from typing import Any

import torch
import torch.distributed as dist

from dryepoch.arguments import tensors_in
from dryepoch.record.graph import Collective

# In order: the first that a name holds, without its underscores.
KINDS = {
    "allreduce": "all_reduce",
    "barrier": "all_reduce",
    "allgather": "all_gather",
    "reducescatter": "reduce_scatter",
    "alltoall": "all_to_all",
    "broadcast": "broadcast",
    "reduce": "reduce",
    "send": "send",
    "recv": "receive",
}


def describe(name: str, bound: dict[str, Any], result: Any) -> Collective | None:
    """None in a group of one, where nothing moves."""
    group = bound.get("process_group", bound.get("group_name"))
    if isinstance(group, torch.ScriptObject):
        group = dist.ProcessGroup.unbox(group)
    elif isinstance(group, str):
        group = dist.distributed_c10d._resolve_process_group(group)
    if group is None or group.size() == 1:
        return None
    kind = next((kind for word, kind in KINDS.items() if word in name.replace("_", "")), "other")
    moved = max(sum(tensor.nbytes for tensor in tensors_in(value)) for value in [*bound.values(), result])
    peer = bound.get("dst", bound.get("src")) if kind in {"send", "receive"} else None
    if peer is not None:
        return Collective(kind, moved, group.group_name, 0, dist.get_global_rank(group, peer))
    return Collective(kind, moved, group.group_name, group.size(), -1)


def wait_for(name: str, result: Any) -> None:
    """Gloo works on threads of its own, so waiting is the only way to time it. A send may not be waited for early."""
    if "send" in name or "recv" in name:
        return
    if not name.startswith("c10d::"):
        for tensor in tensors_in(result):
            torch.ops._c10d_functional.wait_tensor(tensor)
        return
    work = result[-1] if isinstance(result, tuple) else result
    if isinstance(work, torch.ScriptObject) and (unboxed := dist.Work.unbox(work)) is not None:
        unboxed.wait()
