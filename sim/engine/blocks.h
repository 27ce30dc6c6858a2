// The allocator's blocks: chained by address inside a segment, and listed by size while they are free.
#pragma once

#include "engine/allocator.h"

// Only expandable segments have unmapped blocks, which are addresses with no memory behind them.
typedef enum { BLOCK_TAKEN, BLOCK_FREE, BLOCK_UNMAPPED } BlockState;

typedef struct {
    int64_t segment; // stands for its address, which only breaks ties
    int64_t offset, bytes;
    int32_t pool, before, after;
    BlockState state;
} Block;

typedef struct {
    int32_t stream;
    bool is_small;
    int32_t block_count;
    IntVec lists[2]; // the free and the unmapped, by size and then address. Each has room for every block
} Pool;

struct Allocator {
    Arena *arena;
    bool is_expandable;
    int64_t capacity_bytes, next_segment;
    AllocatorUsage usage;
    VEC(Pool) pools;
    VEC(Block) blocks;
    int32_t first_spare; // of the unused rows of `blocks`, chained by `after`
};

enum {
    MIB = 1 << 20,
    SMALL_SEGMENT_BYTES = 2 * MIB,  // and a small pool's page
    LARGE_SEGMENT_BYTES = 20 * MIB, // likewise
};

static inline int64_t round_up(int64_t bytes, int64_t unit) {
    return (bytes + unit - 1) / unit * unit;
}

static inline Block *block_at(const Allocator *allocator, int32_t block) {
    return &allocator->blocks.items[block];
}

static inline bool block_is(const Allocator *allocator, int32_t block, BlockState state) {
    return block != NONE && block_at(allocator, block)->state == state;
}

static inline IntVec *pool_list(const Allocator *allocator, int32_t pool, BlockState state) {
    return &allocator->pools.items[pool].lists[state == BLOCK_UNMAPPED];
}

static inline bool allocator_may_reserve(const Allocator *allocator, int64_t bytes) {
    return allocator->capacity_bytes == UNLIMITED_BYTES ||
           allocator->usage.reserved_bytes + bytes <= allocator->capacity_bytes;
}

// blocks.c. A block that is in no list counts as taken.
int32_t block_new_segment(Allocator *allocator, int32_t pool, int64_t segment, int64_t bytes);
void block_forget(Allocator *allocator, int32_t block);
void block_unlist(Allocator *allocator, int32_t block);
// Merges a taken block with its neighbours of that state, and lists it. It keeps its number.
void block_list(Allocator *allocator, int32_t block, BlockState state);
// Cuts a taken block after `bytes`, and returns the rest, which is taken too.
int32_t block_split(Allocator *allocator, int32_t block, int64_t bytes);
// The place in the list of the first block that is not before `key`.
int32_t block_search(const Allocator *allocator, const IntVec *list, const Block *key);

// pages.c: expandable segments.
// From a place in the free list, the place of the block that PyTorch prefers.
int32_t pages_best_fit(const Allocator *allocator, const IntVec *list, int32_t place);
// Maps pages until some free block has `bytes`, and returns it; or NONE if the device is full.
int32_t pages_grow(Allocator *allocator, int32_t pool, int64_t bytes);
// Unmaps the whole pages of a free block.
void pages_release(Allocator *allocator, int32_t block);
