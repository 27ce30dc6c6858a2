// Expandable segments: each pool is one long range of addresses, into which pages are mapped as it needs them.
#include "engine/blocks.h"

// More than any job's tensors.
#define RANGE_BYTES (INT64_C(1) << 61)

static int64_t page_bytes(const Allocator *allocator, int32_t pool) {
    return allocator->pools.items[pool].is_small ? SMALL_SEGMENT_BYTES : LARGE_SEGMENT_BYTES;
}

static int64_t reach_bytes(const Allocator *allocator, int32_t block) {
    const Block *own = block_at(allocator, block);
    return own->bytes + (block_is(allocator, own->after, BLOCK_UNMAPPED) ? block_at(allocator, own->after)->bytes : 0);
}

// A block that could grow counts at the size that it could reach, so it is left for larger requests.
int32_t pages_best_fit(const Allocator *allocator, const IntVec *list, int32_t place) {
    while (place + 1 < list->count &&
           reach_bytes(allocator, list->items[place + 1]) < reach_bytes(allocator, list->items[place]))
        place++;
    return place;
}

static bool has_addresses(const Allocator *allocator, int32_t block, int64_t bytes) {
    for (; bytes > 0 && block != NONE && !block_is(allocator, block, BLOCK_TAKEN);
         block = block_at(allocator, block)->after)
        bytes -= block_at(allocator, block)->bytes;
    return bytes <= 0;
}

// The lowest run of free and unmapped blocks that is long enough.
static int32_t find_run(const Allocator *allocator, const IntVec *unmapped, int64_t bytes) {
    int32_t lowest = NONE;
    for (int32_t i = 0; i < unmapped->count; i++) {
        int32_t before = block_at(allocator, unmapped->items[i])->before;
        int32_t first = block_is(allocator, before, BLOCK_FREE) ? before : unmapped->items[i];
        if ((lowest == NONE || block_at(allocator, first)->offset < block_at(allocator, lowest)->offset) &&
            has_addresses(allocator, first, bytes))
            lowest = first;
    }
    return lowest;
}

static bool map(Allocator *allocator, int32_t block, int64_t wanted_bytes) {
    Block unmapped = *block_at(allocator, block);
    int64_t bytes = MIN(round_up(wanted_bytes, page_bytes(allocator, unmapped.pool)), unmapped.bytes);
    if (!allocator_may_reserve(allocator, bytes))
        return false;
    allocator->usage.reserved_bytes += bytes;
    block_unlist(allocator, block);
    if (bytes < unmapped.bytes)
        block_list(allocator, block_split(allocator, block, bytes), BLOCK_UNMAPPED);
    block_list(allocator, block, BLOCK_FREE);
    return true;
}

int32_t pages_grow(Allocator *allocator, int32_t pool, int64_t bytes) {
    if (allocator->pools.items[pool].block_count == 0)
        block_list(allocator, block_new_segment(allocator, pool, 0, RANGE_BYTES), BLOCK_UNMAPPED);
    int32_t block = find_run(allocator, pool_list(allocator, pool, BLOCK_UNMAPPED), bytes);
    if (block == NONE || (block_is(allocator, block, BLOCK_UNMAPPED) && !map(allocator, block, bytes)))
        return NONE;
    while (block_at(allocator, block)->bytes < bytes) {
        int32_t next = block_at(allocator, block)->after;
        if (!map(allocator, next, bytes - block_at(allocator, block)->bytes))
            return NONE;
        block = next;
    }
    return block;
}

void pages_release(Allocator *allocator, int32_t block) {
    Block whole = *block_at(allocator, block);
    int64_t page = page_bytes(allocator, whole.pool);
    int64_t first = round_up(whole.offset, page);
    int64_t end = (whole.offset + whole.bytes) / page * page;
    if (first >= end)
        return;
    block_unlist(allocator, block);
    if (end < whole.offset + whole.bytes)
        block_list(allocator, block_split(allocator, block, end - whole.offset), BLOCK_FREE);
    int32_t pages = first > whole.offset ? block_split(allocator, block, first - whole.offset) : block;
    block_list(allocator, pages, BLOCK_UNMAPPED);
    if (pages != block)
        block_list(allocator, block, BLOCK_FREE);
    allocator->usage.reserved_bytes -= end - first;
}
