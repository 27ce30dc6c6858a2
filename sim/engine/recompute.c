// Making dropped tensors again. The compute lane keeps a stack of tasks whose inputs are missing, in place of
// recursion, because chains get thousands deep. The lowering has made sure that every chain ends in what is there.
#include "engine/memory_control.h"
#include "engine/state.h"

// Recomputations for each of the program's own tasks beyond which a policy is said to thrash.
enum { THRASHING_RATIO = 1000 };

static const Use *use_of(const LaneRun *lane, const Task *task, int32_t index) {
    return &lane->body->uses.items[task->first_use + index];
}

static void lock_uses(const LaneRun *lane, const Task *task, int32_t change) {
    for (int32_t i = 0; i < task->use_count; i++) {
        const Use *use = use_of(lane, task, i);
        bool is_own = task == lane_next_task(lane);
        if (use->mode <= USE_WRITE || (use->mode == USE_GUARD && is_own))
            lane->device->memory.tensors[use->tensor].locks += change;
    }
}

static void push(Engine *engine, const LaneRun *lane, const Task *task, int32_t target) {
    VEC_PUSH(engine->arena, lane->device->memory.frames, (Frame){task, 0, target});
    lock_uses(lane, task, 1);
}

static const Use *find_missing(const LaneRun *lane, Frame *frame) {
    for (; frame->next_use < frame->task->use_count; frame->next_use++) {
        const Use *use = use_of(lane, frame->task, frame->next_use);
        const TensorRun *run = &lane->device->memory.tensors[use->tensor];
        bool is_needed = use->needs != NONE && (use->mode != USE_GUARD || frame->target == NONE);
        if (is_needed && !(run->resident && run->value == use->needs))
            return use;
    }
    return NULL;
}

static Status check_thrashing(Engine *engine, const LaneRun *lane, Error *error) {
    Memory *memory = &lane->device->memory;
    if (memory->counted_serial != lane->serial)
        memory->recomputations_in_call = 0;
    memory->counted_serial = lane->serial;
    if (++memory->recomputations_in_call <= (int64_t)THRASHING_RATIO * lane->body->tasks[COMPUTE_LANE].count)
        return STATUS_OK;
    engine->outcome->shortage = memory_shortage(lane->device, lane_next_task(lane)->name, 0);
    return FAIL(error, STATUS_DOES_NOT_FIT,
                "the memory policy thrashes on device %d: by %.200s it has recomputed %d times as many operators as "
                "the step has",
                lane->device->index, lane_next_task(lane)->name, THRASHING_RATIO);
}

Status recompute_choose(Engine *engine, LaneRun *lane, const Task **task, Error *error) {
    Memory *memory = &lane->device->memory;
    if (memory->frames.count == 0)
        push(engine, lane, lane_next_task(lane), NONE);
    for (const Use *use = NULL; (use = find_missing(lane, &VEC_LAST(memory->frames)));) {
        TRY(check_thrashing(engine, lane, error));
        int32_t maker = lane->body->values.items[use->needs].task;
        push(engine, lane, &lane->body->tasks[COMPUTE_LANE].items[maker], use->tensor);
    }
    lane->recomputing = memory->frames.count > 1;
    if (!lane->recomputing)
        recompute_release_revived(engine, lane->device);
    *task = VEC_LAST(memory->frames).task;
    return STATUS_OK;
}

void recompute_start(Engine *engine, const LaneRun *lane) {
    DeviceRun *device = lane->device;
    const ProgramTensor *tensor = &device->program->tensors.items[VEC_LAST(device->memory.frames).target];
    Decision decision = {engine->now_ns,     device->index, engine_step(engine),
                         DECISION_RECOMPUTE, tensor,        lane_next_task(lane)->name};
    device->outcome->recomputations++;
    device->host_owed_ns += (double)device->program->relaunch_ns;
    OBSERVE(engine, on_decision, &decision);
}

bool recompute_revive(Engine *engine, LaneRun *lane, const Use *use) {
    Memory *memory = &lane->device->memory;
    const TensorRun *run = &memory->tensors[use->tensor];
    bool is_target = use->tensor == VEC_LAST(memory->frames).target;
    bool is_useful = !run->resident && use->makes != NONE && (run->lives == 0 || run->wanted == use->makes);
    if (!is_target && !is_useful)
        return false;
    if (run->lives == 0 && !run->resident)
        VEC_PUSH(engine->arena, memory->revived, use->tensor);
    return true;
}

// One that several operators compute from may stay until the program's task can start or memory is short. Otherwise a
// chain of residual blocks would be rebuilt an exponential number of times.
static void release_revived(Engine *engine, DeviceRun *device, bool spares_shared) {
    Memory *memory = &device->memory;
    const Body *body = device->lanes[COMPUTE_LANE].body;
    int32_t kept = 0;
    for (int32_t i = 0; i < memory->revived.count; i++) {
        int32_t tensor = memory->revived.items[i];
        const TensorRun *run = &memory->tensors[tensor];
        if (run->locks > 0 || (spares_shared && body->values.items[run->value].shared))
            memory->revived.items[kept++] = tensor;
        else
            memory_set_resident(engine, device, tensor, false);
    }
    memory->revived.count = kept;
    memory_report(engine, device);
}

void recompute_release_revived(Engine *engine, DeviceRun *device) {
    release_revived(engine, device, false);
}

void recompute_finish(Engine *engine, LaneRun *lane) {
    DeviceRun *device = lane->device;
    Frame frame = VEC_LAST(device->memory.frames);
    device->memory.frames.count--;
    lock_uses(lane, frame.task, -1);
    if (lane->recomputing) {
        for (int32_t i = 0; i < frame.task->use_count; i++) {
            const Use *use = use_of(lane, frame.task, i);
            if (use->mode == USE_WRITE && use->tensor == frame.target)
                device->memory.tensors[use->tensor].value = use->makes;
        }
    }
    if (lane->recomputing)
        release_revived(engine, device, true);
}
