// Seeded random graphs, small enough that one number can tell which of their tensors are in memory.
#pragma once

#include "engine/dice.h"
#include "trace/trace.h"

enum { GRAPH_TENSORS = 34, GRAPH_OPS = 44 };

// Bit i is tensor i.
typedef uint64_t TensorSet;

// Tensor i takes a few of these and 2^i bytes, so the low bits of a sum of sizes are the set that it is made of.
#define GRAPH_BLOCK_BYTES (INT64_C(1) << 40)

typedef struct {
    TensorSet in, out, writes, frees;
    int32_t stream, time_ns;
    int64_t workspace_bytes;
    bool detached, opaque, is_update;
} RandomOp;

typedef struct {
    TensorKind kinds[GRAPH_TENSORS];
    int64_t bytes[GRAPH_TENSORS];
    TensorSet found, kept; // with no creator; with "keep"
    RandomOp ops[GRAPH_OPS];
} RandomGraph;

static inline bool set_has(TensorSet set, int32_t tensor) {
    return set >> tensor & 1;
}

RandomGraph random_graph(Dice *dice, bool has_side_streams);
// As a trace. Tensors and operators are named by their numbers.
const char *random_graph_json(Arena *arena, const RandomGraph *graph);
