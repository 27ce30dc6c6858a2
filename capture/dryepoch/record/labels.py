"""What follows from a whole step: phases, layers, and what each storage holds."""

import bisect
import itertools

from dryepoch.record.graph import Operator, Step, Storage, Update

UNFILLED = ("aten::empty", "aten::new_empty")
STATE = {"parameter", "optimizer"}


def apply(step: Step) -> None:
    _settle_phases(step)
    _name_gradients(step)
    _name_inputs(step)
    _number_layers(step)
    _distrust_unfilled(step)


def _settle_phases(step: Step) -> None:
    """What follows the last backward operator happens once a step. An optimizer may run the passes in its closure."""
    has_backward = any(op.phase == "backward" for op in step.operators)
    for span in [_span_of(step, update) for update in step.updates] + ([step.operators] if has_backward else []):
        for op in itertools.takewhile(lambda op: op.phase != "backward" or not op.tick, reversed(span)):
            op.phase = "update"


def _span_of(step: Step, update: Update) -> list[Operator]:
    inside = [index for index, op in enumerate(step.operators) if update.first < op.tick < update.end]
    return step.operators[inside[0] : inside[-1] + 1] if inside else []


def _name_gradients(step: Step) -> None:
    for update in step.updates:
        for name, view in update.gradients.items():
            view.storage.kind = "gradient"
            view.storage.name = view.storage.name or f"{name}.grad"
        for op in _span_of(step, update):
            if op.phase == "update" and any(storage.kind in STATE for storage in op.writes):
                before = step.operators[max(0, step.operators.index(op) - 1)]
                before.observes |= {f"gradient {name}": view for name, view in update.gradients.items()}
                break
    for op in step.operators:
        if op.collective and op.collective.kind == "all_reduce" and op.phase == "backward":
            # DDP's buckets.
            for storage in op.writes:
                storage.kind = "gradient" if storage.creator is None else storage.kind
        for storage in op.makes:
            if op.phase == "update" and storage.kind == "activation":
                storage.kind = "other"


def _name_inputs(step: Step) -> None:
    read = {view.storage for op in step.operators if op.phase == "forward" for view in op.inputs}
    given = [view.storage for views in step.model_inputs.values() for view in views]
    copied_in = [s for op in step.operators if _copies_in(op) for s in op.makes]
    for storage in step.carried + given + copied_in:
        if storage.kind == "activation" or (storage.kind == "other" and not storage.name):
            storage.kind = "input" if storage in read or storage.creator else "other"


def _copies_in(op: Operator) -> bool:
    return op.name == "opaque::input" or (op.name == "aten::_to_copy" and not op.inputs[0].storage.on_device)


def _number_layers(step: Step) -> None:
    """A forward operator that first uses a module's parameters begins a layer. Autograd's numbers lead back to it."""
    forward = [op for op in step.operators if op.phase == "forward" and op.tick]
    # FSDP's modules compute with gathered copies of their parameters.
    weighted = {name.rpartition(".")[0] for name, view in step.named.items() if view.storage.kind == "parameter"} - {""}
    layer_of: dict[object, int] = {}
    layer = count = 0
    module = ""
    for op in step.operators:
        owners: list[object] = [view.storage for view in op.inputs if view.storage.kind == "parameter"]
        owners = [op.module] if op.module in weighted and op.inputs else owners
        if op.phase == "forward" and any(key not in layer_of for key in owners):
            layer, count = count, count + 1
            layer_of.update({key: layer for key in owners if key not in layer_of})
        elif op.phase == "forward" and owners and step.passes > 1:
            layer = layer_of[owners[0]]
        elif op.phase == "backward" and forward and forward[0].sequence - 1 <= op.sequence < forward[-1].sequence:
            origin = forward[bisect.bisect_right(forward, op.sequence, key=lambda earlier: earlier.sequence)]
            layer, module = origin.layer, origin.module
        op.layer = layer
        op.module = module = op.module or (module if op.phase == "backward" else "")


def _distrust_unfilled(step: Step) -> None:
    """Memory that is read though no operator wrote it was filled by a kernel outside the dispatcher."""
    unfilled: set[Storage] = set()
    for op in step.operators:
        unfilled.difference_update(op.writes)
        for storage in unfilled.intersection(view.storage for view in op.inputs):
            # Batch norm hands its empty reserve on, and *_like operators read only the shape.
            if storage.creator and storage.bytes > 0 and not op.name.endswith("_like") and "::new_" not in op.name:
                storage.creator.opaque = True
        if op.name.startswith(UNFILLED):
            unfilled.update(op.makes)
