"""Undoes a side effect of recording.

Under any dispatch mode, PyTorch copies where it would otherwise write in place: when it sums gradients, adds a bias,
or scatters into fresh zeros. Left alone, that adds a copy of the largest gradient to the peak.
"""

from dryepoch.record.graph import Operator, Step, Storage, View

# Out of place under a mode. Each has an in-place twin with the same overloads.
COPYING = {
    "aten::add",
    "aten::index_add",
    "aten::index_put",
    "aten::masked_scatter",
    "aten::scatter",
    "aten::scatter_add",
}


def restore(step: Step) -> None:
    merged: dict[Storage, Storage] = {}
    for op in step.operators:
        _follow_merges(op, merged)
        if _would_overwrite(op):
            target, result = op.inputs[0].storage, op.results[0].storage
            merged[result] = target
            target.released = result.released
            op.name += "_"
            op.frees.remove(target)
            op.makes, op.writes, op.results, op.call = [], [target], [], (op.call or {}) | {"results": [None]}
            _follow_merges(op, merged)
    for view in [view for update in step.updates for view in update.gradients.values()]:
        view.storage = merged.get(view.storage, view.storage)


def _follow_merges(op: Operator, merged: dict[Storage, Storage]) -> None:
    for view in [*op.inputs, *op.results, *op.observes.values()]:
        view.storage = merged.get(view.storage, view.storage)
    op.writes = [merged.get(storage, storage) for storage in op.writes]
    op.frees = [merged.get(storage, storage) for storage in op.frees]


def _would_overwrite(op: Operator) -> bool:
    if op.name not in COPYING or op.opaque or len(op.makes) != 1 or len(op.results) != 1:
        return False
    target, result = op.inputs[0], op.results[0]
    creator = target.storage.creator
    if creator is None or target.storage not in op.frees or any(v.storage is target.storage for v in op.inputs[1:]):
        return False
    if _layout(target) != _layout(result) or target.storage.bytes != result.storage.bytes:
        return False
    if op.site is not None:
        # One Python call made a product and added to it, so this is inside linear or attention.
        return op.site == creator.site and creator.name in {"aten::mm", "aten::bmm"}
    # The engine sums into a gradient only if that is no view of another tensor.
    return not target.has_base


def _layout(view: View) -> tuple[object, ...]:
    return (
        view.dtype,
        view.size,
        view.offset,
        [step for step, size in zip(view.stride, view.size, strict=True) if size > 1],
    )
