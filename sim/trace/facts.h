// What a trace says about itself, without simulating it.
#pragma once

#include "trace/trace.h"

typedef struct {
    int64_t kernels, copies, collectives; // collectives on a GPU count as kernels too
    int64_t span_ns, busy_ns;             // first start to last end of device work, and the union of that work
    int32_t steps, layers;
    int64_t steps_ns;   // from the first step boundary on the host to the last
    bool has_backward;  // operators
    bool has_gradients; // tensors
    bool has_dataflow;  // some operator's tensors are known
    bool follows_batch; // times can be had for another batch
    int32_t group_size; // the largest that a collective names
} RankFacts;

RankFacts rank_facts(Arena *arena, const Rank *rank);

// For each activity: the part of its time in which a collective ran too.
const int64_t *timeline_overlaps(Arena *arena, const Timeline *timeline);

// On a CPU trace, that includes the threads' work.
static inline bool activity_is_device_work(const Rank *rank, const Activity *activity) {
    return activity_on_device(activity->kind) || (rank->on_cpu && activity->kind == ACTIVITY_WORK);
}

static inline bool op_shows_dataflow(const Op *op) {
    return op->kind == OP_COMPUTE && !op->opaque;
}
