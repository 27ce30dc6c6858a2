// Device memory as an exact byte count. A task takes its outputs and workspace when it starts, and gives back its
// workspace and the tensors that it was the last to need when it ends.
#include <string.h>

#include "engine/memory_control.h"
#include "engine/state.h"

static void count_bytes(DeviceRun *device, int32_t tensor, int sign) {
    const ProgramTensor *described = &device->program->tensors.items[tensor];
    device->memory.allocated_bytes += sign * described->bytes;
    device->memory.bytes_by_kind[described->kind] += sign * described->bytes;
}

void memory_set_resident(Engine *engine, DeviceRun *device, int32_t tensor, bool resident) {
    Memory *memory = &device->memory;
    TensorRun *run = &memory->tensors[tensor];
    if (run->resident == resident)
        return;
    run->resident = resident;
    count_bytes(device, tensor, resident ? 1 : -1);
    if (engine->policy && device->program->tensors.items[tensor].bytes > 0)
        memory->in_memory[tensor / 64] ^= UINT64_C(1) << (unsigned)(tensor % 64);
}

void memory_report(Engine *engine, DeviceRun *device) {
    Memory *memory = &device->memory;
    DeviceOutcome *outcome = device->outcome;
    if (memory->allocated_bytes == memory->reported_bytes)
        return;
    if (memory->allocated_bytes > outcome->peak_bytes) {
        outcome->peak_bytes = memory->allocated_bytes;
        outcome->peak_workspace_bytes = memory->workspace_bytes;
        memcpy(outcome->peak_by_kind, memory->bytes_by_kind, sizeof outcome->peak_by_kind);
    }
    if (memory->allocated_bytes < memory->reported_bytes && device->program->side_lanes_use_memory)
        lanes_wake_all(engine, device, STATE_AWAITS_MEMORY);
    memory->reported_bytes = memory->allocated_bytes;
    OBSERVE(engine, on_memory, device->index, engine->now_ns, memory->allocated_bytes);
}

static int64_t missing_bytes(const Memory *memory, int64_t asked_bytes) {
    return memory->capacity_bytes == UNLIMITED_BYTES ? 0
                                                     : memory->allocated_bytes + asked_bytes - memory->capacity_bytes;
}

Shortage memory_shortage(const DeviceRun *device, const char *op, int64_t asked_bytes) {
    const Memory *memory = &device->memory;
    return (Shortage){.device = device->index,
                      .op = op,
                      .asked_bytes = asked_bytes,
                      .free_bytes = memory->capacity_bytes - memory->allocated_bytes,
                      .capacity_bytes = memory->capacity_bytes};
}

Status memory_exhausted(Engine *engine, const DeviceRun *device, Error *error) {
    const Shortage *shortage = &device->memory.shortage;
    engine->outcome->shortage = *shortage;
    return FAIL(error, STATUS_DOES_NOT_FIT, "out of memory on device %d: %.200s needs %s, and %s of %s are free",
                device->index, shortage->op, SHOW_BYTES(shortage->asked_bytes), SHOW_BYTES(shortage->free_bytes),
                SHOW_BYTES(shortage->capacity_bytes));
}

Status memory_start(Engine *engine, DeviceRun *device, Error *error) {
    Memory *memory = &device->memory;
    const Program *program = device->program;
    memory->tensors = ARENA_NEW(engine->arena, TensorRun, program->tensors.count);
    if (engine->policy)
        memory->in_memory = ARENA_NEW(engine->arena, uint64_t, program->tensors.count / 64 + 1);
    int64_t resident_bytes = 0;
    for (int32_t i = 0; i < program->tensors.count; i++) {
        memory->tensors[i].value = memory->tensors[i].wanted = NONE;
        resident_bytes += program->tensors.items[i].resident ? program->tensors.items[i].bytes : 0;
    }
    if (missing_bytes(memory, resident_bytes) > 0) {
        memory->shortage = memory_shortage(device, "what stays in memory between steps", resident_bytes);
        memory->shortage.at_start = true;
        return memory_exhausted(engine, device, error);
    }
    for (int32_t i = 0; i < program->tensors.count; i++) {
        memory->tensors[i].lives = program->tensors.items[i].resident;
        memory_set_resident(engine, device, i, program->tensors.items[i].resident);
    }
    memory_report(engine, device);
    return STATUS_OK;
}

// Gradients are summed over microbatches in place. A recomputation needs room for every output, even one that it throws
// away.
static int64_t asked_bytes(const LaneRun *lane, const Task *task) {
    const DeviceRun *device = lane->device;
    int64_t bytes = task->workspace_bytes;
    for (int32_t i = 0; i < task->use_count; i++) {
        const Use *use = &lane->body->uses.items[task->first_use + i];
        bool is_in_place = !lane->recomputing && use->accumulates && device->memory.tensors[use->tensor].resident;
        if (use->mode == USE_CREATE && !is_in_place)
            bytes += device->program->tensors.items[use->tensor].bytes;
    }
    return bytes;
}

static Status make_room(Engine *engine, DeviceRun *device, int64_t bytes, Error *error) {
    Memory *memory = &device->memory;
    const MemoryPolicy *policy = engine->policy;
    recompute_release_revived(engine, device);
    while (policy->on_shortage && missing_bytes(memory, bytes) > 0 &&
           memory_next_candidate(engine, device->index, NONE) != NONE) {
        int64_t before_bytes = memory->allocated_bytes;
        memory_charge_decision(engine, device);
        TRY(policy->on_shortage(policy->context, engine, device->index, missing_bytes(memory, bytes), error));
        if (memory->allocated_bytes == before_bytes)
            break;
    }
    return STATUS_OK;
}

void memory_charge_decision(Engine *engine, DeviceRun *device) {
    engine->outcome->hook_calls++;
    device->owed_ns = time_after(device->owed_ns, (double)engine->policy->decision_cost_ns);
}

static void allocate(Engine *engine, LaneRun *lane, const Task *task, int64_t bytes) {
    DeviceRun *device = lane->device;
    Memory *memory = &device->memory;
    int64_t before_bytes = memory->allocated_bytes;
    for (int32_t i = 0; i < task->use_count; i++) {
        const Use *use = &lane->body->uses.items[task->first_use + i];
        if (use->mode != USE_CREATE || (lane->recomputing && !recompute_revive(engine, lane, use)))
            continue;
        TensorRun *run = &memory->tensors[use->tensor];
        if (!lane->recomputing) {
            run->lives = use->accumulates ? 1 : run->lives + 1;
            if (run->lives > 1)
                count_bytes(device, use->tensor, 1);
        }
        memory_set_resident(engine, device, use->tensor, true);
        run->value = use->makes;
    }
    lane->scratch_bytes = bytes - (memory->allocated_bytes - before_bytes);
    memory->allocated_bytes += lane->scratch_bytes;
    memory->workspace_bytes += lane->scratch_bytes;
    memory_report(engine, device);
}

Status memory_prepare(Engine *engine, LaneRun *lane, const Task **task, Error *error) {
    DeviceRun *device = lane->device;
    const Task *own = lane_next_task(lane);
    const Task *next = own;
    bool has_decisions = engine->policy && lane->index == COMPUTE_LANE;
    if (has_decisions)
        TRY(recompute_choose(engine, lane, &next, error));
    int64_t bytes = asked_bytes(lane, next);
    device->memory.asking_op = own->name;
    if (engine->policy && missing_bytes(&device->memory, bytes) > 0)
        TRY(make_room(engine, device, bytes, error));
    if (missing_bytes(&device->memory, bytes) > 0) {
        device->memory.shortage = memory_shortage(device, next->name, bytes);
        if (!device->program->side_lanes_use_memory)
            return memory_exhausted(engine, device, error);
        lane->state = STATE_AWAITS_MEMORY;
        account_lane(engine, lane, PART_MEMORY, false);
        return STATUS_OK;
    }
    account_lane(engine, lane, PART_HOST, false);
    // Decisions are paid for inside a step, or its time would leave them out.
    if (has_decisions && device->owed_ns > 0 && !(next->flags & TASK_OPENS_STEP)) {
        lane_pause_until(engine, lane, time_after(engine->now_ns, (double)device->owed_ns));
        device->owed_ns = 0;
        return STATUS_OK;
    }
    if (lane->recomputing)
        recompute_start(engine, lane);
    allocate(engine, lane, next, bytes);
    *task = next;
    return STATUS_OK;
}

static void end_life(Engine *engine, DeviceRun *device, int32_t tensor) {
    TensorRun *run = &device->memory.tensors[tensor];
    if (run->lives > 1) {
        run->lives--;
        count_bytes(device, tensor, -1);
        return;
    }
    run->lives = 0;
    run->wanted = NONE;
    memory_set_resident(engine, device, tensor, false);
}

// Lanes may be in different microbatches, so releases are counted for each call.
static bool is_last_release(Engine *engine, const LaneRun *lane, const Use *use) {
    if (use->holders <= 1)
        return use->holders == 1;
    IdMap *releases = &lane->device->memory.releases;
    int64_t key = idmap_pair(use->tensor, lane->call);
    int32_t earlier = idmap_get(releases, key);
    int32_t count = earlier == NONE ? 1 : earlier + 1;
    idmap_put(engine->arena, releases, key, count == use->holders ? NONE : count);
    return count == use->holders;
}

static void finish_use(Engine *engine, const LaneRun *lane, const Use *use) {
    TensorRun *run = &lane->device->memory.tensors[use->tensor];
    if (use->mode <= USE_WRITE)
        run->last_used_ns = engine->now_ns;
    if (lane->recomputing)
        return;
    if (use->mode == USE_CREATE || use->mode == USE_WRITE) {
        run->value = run->wanted = use->makes;
        run->cost_ns = (use->mode == USE_WRITE ? run->cost_ns : 0) + engine->now_ns - lane->start_ns;
    }
    if (use->mode == USE_SWEEP || is_last_release(engine, lane, use))
        end_life(engine, lane->device, use->tensor);
}

void memory_finish(Engine *engine, LaneRun *lane) {
    DeviceRun *device = lane->device;
    const Task *task = lane->task;
    device->memory.allocated_bytes -= lane->scratch_bytes;
    device->memory.workspace_bytes -= lane->scratch_bytes;
    for (int32_t i = 0; i < task->use_count; i++)
        finish_use(engine, lane, &lane->body->uses.items[task->first_use + i]);
    if (engine->policy && lane->index == COMPUTE_LANE)
        recompute_finish(engine, lane);
    // What the task was using may now be dropped for a lane that waits.
    if (engine->policy && task->use_count > 0 && device->program->side_lanes_use_memory)
        lanes_wake_all(engine, device, STATE_AWAITS_MEMORY);
    memory_report(engine, device);
}
