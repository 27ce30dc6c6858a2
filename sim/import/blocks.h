// The allocator's blocks, each placed among the graph's operators.
#pragma once

#include "import/conversion.h"

typedef struct {
    int64_t bytes;
    int32_t creator;  // an op; NONE if it was there before the first
    int32_t freed_by; // NONE if it outlasts the last
    int32_t life;     // the tensor that it is, or NONE
    int32_t shadowed; // the earlier one that was open under its key, or NONE
} Block;

typedef VEC(Block) BlockVec;

// PyTorch's GPU allocator rounds a request up to 512 bytes, and leaves a rest of up to 1 MiB attached to a large one.
static inline int64_t largest_block_bytes(int64_t asked_bytes) {
    enum { ROUNDING_BYTES = 512, LARGE_BYTES = 1 << 20 };
    return asked_bytes + ROUNDING_BYTES + (asked_bytes >= LARGE_BYTES ? LARGE_BYTES : 0);
}

// block_matching.c: gives each life the size and release of its block, and each block that outlasts an operator a life.
void blocks_match(Conversion *conversion, BlockVec blocks);
