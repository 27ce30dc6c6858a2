#include "engine/memory_control.h"

#include "engine/state.h"

int64_t engine_now_ns(const Engine *engine) {
    return engine->now_ns;
}

int32_t engine_step(const Engine *engine) {
    return engine->outcome->steps.count;
}

int64_t memory_allocated_bytes(const Engine *engine, int32_t device) {
    return engine->devices[device].memory.allocated_bytes;
}

int64_t memory_capacity_bytes(const Engine *engine, int32_t device) {
    return engine->devices[device].memory.capacity_bytes;
}

int32_t memory_tensor_count(const Engine *engine, int32_t device) {
    return engine->devices[device].program->tensors.count;
}

// NULL for a candidate.
static const char *obstacle(const DeviceRun *device, int32_t tensor) {
    const TensorRun *run = &device->memory.tensors[tensor];
    const LaneRun *lane = &device->lanes[COMPUTE_LANE];
    if (!run->resident || run->lives == 0)
        return "it is not in memory";
    if (device->program->tensors.items[tensor].bytes == 0)
        return "it has no bytes";
    if (run->value == NONE)
        return "it cannot be recomputed";
    if (run->locks > 0)
        return "an operator is using it";
    if (lane->done >= lane->body->values.items[run->value].droppable_before)
        return "what it was made from is gone or overwritten";
    return NULL;
}

TensorFacts memory_tensor_facts(const Engine *engine, int32_t device, int32_t tensor) {
    const DeviceRun *owner = &engine->devices[device];
    const TensorRun *run = &owner->memory.tensors[tensor];
    return (TensorFacts){&owner->program->tensors.items[tensor], run->resident, obstacle(owner, tensor) == NULL,
                         run->last_used_ns, run->cost_ns};
}

int32_t memory_next_candidate(const Engine *engine, int32_t device, int32_t after) {
    const DeviceRun *owner = &engine->devices[device];
    for (int32_t tensor = after + 1; tensor < owner->program->tensors.count; tensor++) {
        uint64_t bits = owner->memory.in_memory[tensor / 64] >> (unsigned)(tensor % 64);
        tensor += bits ? __builtin_ctzll(bits) : 63 - tensor % 64;
        if (bits && !obstacle(owner, tensor))
            return tensor;
    }
    return NONE;
}

Status memory_drop(Engine *engine, int32_t device, int32_t tensor, Error *error) {
    DeviceRun *owner = &engine->devices[device];
    if (tensor < 0 || tensor >= owner->program->tensors.count)
        return FAIL(error, STATUS_FAILED, "there is no tensor %d; drop one of the candidates", tensor);
    const ProgramTensor *described = &owner->program->tensors.items[tensor];
    const char *reason = obstacle(owner, tensor);
    if (reason)
        return FAIL(error, STATUS_FAILED, "cannot drop \"%.80s\": %s; drop one of the candidates", described->name,
                    reason);
    Decision decision = {engine->now_ns, device,    engine_step(engine),
                         DECISION_DROP,  described, owner->memory.asking_op};
    OBSERVE(engine, on_decision, &decision);
    owner->outcome->drops++;
    memory_set_resident(engine, owner, tensor, false);
    memory_report(engine, owner);
    return STATUS_OK;
}
