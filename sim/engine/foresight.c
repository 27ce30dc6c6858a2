// When the compute lane will next need each tensor: what only a clairvoyant policy may ask.
#include "engine/memory_control.h"
#include "engine/state.h"

typedef struct {
    int32_t task, next;
} Visit;

// For one call, each tensor's visits in order.
struct Foresight {
    int64_t serial;
    Visit *visits;
    int32_t *first, *coming;
};

Foresight *foresight_new(Arena *arena, const Program *program) {
    int32_t most_uses = 0;
    for (int32_t round = 0; round < program->rounds.count; round++) {
        for (int32_t call = 0; call < program->rounds.items[round].count; call++)
            most_uses = MAX(most_uses, program->rounds.items[round].items[call].body->uses.count);
    }
    Foresight *foresight = ARENA_NEW(arena, Foresight, 1);
    *foresight = (Foresight){NONE, ARENA_NEW(arena, Visit, most_uses), indices_new(arena, program->tensors.count),
                             indices_new(arena, program->tensors.count)};
    return foresight;
}

static void survey(Foresight *foresight, const LaneRun *lane) {
    TaskVec tasks = lane->body->tasks[COMPUTE_LANE];
    foresight->serial = lane->serial;
    for (int32_t tensor = 0; tensor < lane->device->program->tensors.count; tensor++)
        foresight->first[tensor] = foresight->coming[tensor] = NONE;
    for (int32_t task = tasks.count - 1, count = 0; task >= 0; task--) {
        for (int32_t i = 0; i < tasks.items[task].use_count; i++) {
            const Use *use = lane_use(lane, &tasks.items[task], i);
            if (!use_touches(use))
                continue;
            foresight->visits[count] = (Visit){task, foresight->first[use->tensor]};
            foresight->first[use->tensor] = foresight->coming[use->tensor] = count++;
        }
    }
}

int32_t memory_next_use(Engine *engine, int32_t device, int32_t tensor) {
    const DeviceRun *owner = &engine->devices[device];
    const LaneRun *lane = &owner->lanes[COMPUTE_LANE];
    Foresight *foresight = owner->memory.foresight;
    if (foresight->serial != lane->serial)
        survey(foresight, lane);
    int32_t *coming = &foresight->coming[tensor];
    while (*coming != NONE && foresight->visits[*coming].task < lane->done)
        *coming = foresight->visits[*coming].next;
    if (*coming != NONE)
        return foresight->visits[*coming].task - lane->done;
    // The next call is taken to be like this one.
    const ProgramTensor *described = device_tensor(owner, tensor);
    int32_t first = foresight->first[tensor];
    bool outlasts_call = !described->created || described->kind == TENSOR_GRADIENT;
    return outlasts_call && first != NONE
               ? lane->body->tasks[COMPUTE_LANE].count - lane->done + foresight->visits[first].task
               : NONE;
}
