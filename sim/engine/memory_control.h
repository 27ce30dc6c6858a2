// What a memory policy may see and do from inside its hooks. It sees the past, as a real runtime would. Nothing here
// allocates, so it is safe to call from inside Lua. `device` must be a device of the job.
#pragma once

#include "engine/engine.h"

typedef struct {
    const ProgramTensor *tensor;
    bool resident;
    bool droppable;       // now: it is resident, not in use, and can be recomputed
    int64_t last_used_ns; // when the last operator that touched it ended
    int64_t cost_ns;      // the observed time of its creator and in-place writers
} TensorFacts;

int64_t engine_now_ns(const Engine *engine);
int32_t engine_step(const Engine *engine);

int64_t memory_allocated_bytes(const Engine *engine, int32_t device);
// Or UNLIMITED_BYTES.
int64_t memory_capacity_bytes(const Engine *engine, int32_t device);
int32_t memory_tensor_count(const Engine *engine, int32_t device);

// `tensor` must be below memory_tensor_count.
TensorFacts memory_tensor_facts(const Engine *engine, int32_t device, int32_t tensor);
// The lowest droppable tensor above `after`, or NONE. Start with NONE. Dropping while walking is allowed.
int32_t memory_next_candidate(const Engine *engine, int32_t device, int32_t after);

// Frees the tensor, to be recomputed when it is next needed. Fails, with the reason, unless it is a candidate.
Status memory_drop(Engine *engine, int32_t device, int32_t tensor, Error *error);
