// A PyTorch execution trace: each operator's tensors, and no times.
#pragma once

#include "base/names.h"

typedef struct {
    int64_t storage; // PyTorch reuses an id when it reuses the address
    int64_t bytes;   // from the start of the storage to the end of this view
    bool is_output, is_written, has_offset, on_cpu;
} TensorSighting;

typedef struct {
    int64_t id, parent;
    Name name, shapes;
    int32_t record_id; // or NONE
    bool is_operator;
    int32_t first_sighting, sighting_count;
    int32_t root;        // the outermost operator that it is, or is inside; or NONE
    int32_t next_inside; // the root's next node, in order of start
} ExecutionNode;

typedef struct {
    const char *path;
    VEC(ExecutionNode) nodes; // in order of start
    VEC(TensorSighting) sightings;
} Execution;

Status execution_read(Arena *arena, const char *path, Names *names, Execution *execution, Error *error);
