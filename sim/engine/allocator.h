// PyTorch's CUDA caching allocator with its default settings, with or without expandable segments. The rules are those
// of c10/cuda/CUDACachingAllocator.cpp. Only allocator_take and allocator_add_segment allocate.
#pragma once

#include "cluster/cluster.h"

typedef struct Allocator Allocator;

typedef struct {
    int64_t reserved_bytes;
    int64_t retries; // how often the device was full, and the cache was emptied to try again
} AllocatorUsage;

// It reserves up to `capacity_bytes`, which may be UNLIMITED_BYTES.
Allocator *allocator_new(Arena *arena, bool is_expandable, int64_t capacity_bytes);

// A block of at least `bytes`, which must be above 0, from the stream's pools; or NONE if there is no room.
int32_t allocator_take(Allocator *allocator, int64_t bytes, int32_t stream);
void allocator_give_back(Allocator *allocator, int32_t block);

// Of a block that is taken. Its size is rounded, and includes a rest that was too small to split off.
int64_t allocator_block_bytes(const Allocator *allocator, int32_t block);
// In an expandable pool, or in a segment from allocator_add_segment.
int64_t allocator_block_address(const Allocator *allocator, int32_t block);

AllocatorUsage allocator_usage(const Allocator *allocator);
int64_t allocator_largest_free_bytes(const Allocator *allocator);

// A free segment of stream 0 at a given place, for starting from a recorded state.
void allocator_add_segment(Allocator *allocator, int64_t address, int64_t bytes, bool is_small);
