#include "engine/blocks.h"

enum {
    SMALLEST_BLOCK_BYTES = 512,
    LARGEST_SMALL_BYTES = MIB,
    OWN_SEGMENT_BYTES = 10 * MIB, // a request of this size gets a segment of its own size
    SEGMENT_UNIT_BYTES = 2 * MIB,
};

Allocator *allocator_new(Arena *arena, bool is_expandable, int64_t capacity_bytes) {
    Allocator *allocator = ARENA_NEW(arena, Allocator, 1);
    *allocator = (Allocator){arena, is_expandable, capacity_bytes, .first_spare = NONE};
    return allocator;
}

static int32_t pool_of(Allocator *allocator, int32_t stream, bool is_small) {
    for (int32_t i = 0; i < allocator->pools.count; i++) {
        if (allocator->pools.items[i].stream == stream && allocator->pools.items[i].is_small == is_small)
            return i;
    }
    VEC_PUSH(allocator->arena, allocator->pools, (Pool){stream, is_small, 0, {{0}}});
    return allocator->pools.count - 1;
}

static int32_t add_segment(Allocator *allocator, int32_t pool, int64_t segment, int64_t bytes) {
    int32_t block = block_new_segment(allocator, pool, segment, bytes);
    block_list(allocator, block, BLOCK_FREE);
    allocator->usage.reserved_bytes += bytes;
    return block;
}

void allocator_add_segment(Allocator *allocator, int64_t address, int64_t bytes, bool is_small) {
    add_segment(allocator, pool_of(allocator, 0, is_small), address, bytes);
}

static int32_t best_fit(const Allocator *allocator, int32_t pool, int64_t bytes) {
    const IntVec *list = pool_list(allocator, pool, BLOCK_FREE);
    int32_t place = block_search(allocator, list, &(Block){.bytes = bytes});
    if (place == list->count)
        return NONE;
    return list->items[allocator->is_expandable ? pages_best_fit(allocator, list, place) : place];
}

static int32_t grow(Allocator *allocator, int32_t pool, int64_t bytes) {
    if (allocator->is_expandable)
        return pages_grow(allocator, pool, bytes);
    int64_t segment_bytes = bytes <= LARGEST_SMALL_BYTES ? SMALL_SEGMENT_BYTES
                            : bytes < OWN_SEGMENT_BYTES  ? LARGE_SEGMENT_BYTES
                                                         : round_up(bytes, SEGMENT_UNIT_BYTES);
    return allocator_may_reserve(allocator, segment_bytes)
               ? add_segment(allocator, pool, allocator->next_segment, segment_bytes)
               : NONE;
}

static void release(Allocator *allocator, int32_t block) {
    const Block *free_block = block_at(allocator, block);
    if (allocator->is_expandable) {
        pages_release(allocator, block);
    } else if (free_block->before == NONE && free_block->after == NONE) {
        allocator->usage.reserved_bytes -= free_block->bytes;
        block_unlist(allocator, block);
        block_forget(allocator, block);
    }
}

// Returns whether anything went.
static bool empty_cache(Allocator *allocator) {
    int64_t before_bytes = allocator->usage.reserved_bytes;
    for (int32_t pool = 0; pool < allocator->pools.count; pool++) {
        const IntVec *list = pool_list(allocator, pool, BLOCK_FREE);
        // From the largest down. What a release leaves is smaller, so it may come up again, and nothing is missed.
        for (int32_t place = list->count - 1; place >= 0; place--) {
            int32_t others = list->count - 1 - place;
            int64_t reserved_bytes = allocator->usage.reserved_bytes;
            release(allocator, list->items[place]);
            place = allocator->usage.reserved_bytes < reserved_bytes ? list->count - others : place;
        }
    }
    return allocator->usage.reserved_bytes < before_bytes;
}

int32_t allocator_take(Allocator *allocator, int64_t bytes, int32_t stream) {
    bytes = round_up(bytes, SMALLEST_BLOCK_BYTES);
    bool is_small = bytes <= LARGEST_SMALL_BYTES;
    int32_t pool = pool_of(allocator, stream, is_small);
    int32_t block = best_fit(allocator, pool, bytes);
    if (block == NONE)
        block = grow(allocator, pool, bytes);
    if (block == NONE && empty_cache(allocator)) {
        allocator->usage.retries++;
        block = grow(allocator, pool, bytes);
    }
    if (block == NONE)
        return NONE;
    block_unlist(allocator, block);
    int64_t rest_bytes = block_at(allocator, block)->bytes - bytes;
    if (is_small || allocator->is_expandable ? rest_bytes >= SMALLEST_BLOCK_BYTES : rest_bytes > LARGEST_SMALL_BYTES)
        block_list(allocator, block_split(allocator, block, bytes), BLOCK_FREE);
    return block;
}

void allocator_give_back(Allocator *allocator, int32_t block) {
    block_list(allocator, block, BLOCK_FREE);
}

int64_t allocator_block_bytes(const Allocator *allocator, int32_t block) {
    return block_at(allocator, block)->bytes;
}

int64_t allocator_block_address(const Allocator *allocator, int32_t block) {
    return block_at(allocator, block)->segment + block_at(allocator, block)->offset;
}

AllocatorUsage allocator_usage(const Allocator *allocator) {
    return allocator->usage;
}

int64_t allocator_largest_free_bytes(const Allocator *allocator) {
    int64_t largest_bytes = 0;
    for (int32_t pool = 0; pool < allocator->pools.count; pool++) {
        const IntVec *list = pool_list(allocator, pool, BLOCK_FREE);
        if (list->count > 0)
            largest_bytes = MAX(largest_bytes, block_at(allocator, VEC_LAST(*list))->bytes);
    }
    return largest_bytes;
}
