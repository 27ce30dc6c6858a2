#include "engine/blocks.h"

static int32_t add_block(Allocator *allocator, Block block) {
    Pool *pool = &allocator->pools.items[block.pool];
    pool->block_count++;
    for (IntVec *list = pool->lists; list < pool->lists + LENGTH(pool->lists); list++) {
        if (list->capacity < pool->block_count)
            list->items = vec_grow(allocator->arena, list->items, &list->capacity, sizeof *list->items);
    }
    int32_t index = allocator->first_spare;
    if (index == NONE) {
        VEC_PUSH(allocator->arena, allocator->blocks, block);
        return allocator->blocks.count - 1;
    }
    allocator->first_spare = block_at(allocator, index)->after;
    *block_at(allocator, index) = block;
    return index;
}

int32_t block_new_segment(Allocator *allocator, int32_t pool, int64_t segment, int64_t bytes) {
    allocator->next_segment = MAX(allocator->next_segment, segment + 1);
    return add_block(allocator, (Block){segment, 0, bytes, pool, NONE, NONE, BLOCK_TAKEN});
}

void block_forget(Allocator *allocator, int32_t block) {
    allocator->pools.items[block_at(allocator, block)->pool].block_count--;
    block_at(allocator, block)->after = allocator->first_spare;
    allocator->first_spare = block;
}

static bool comes_before(const Block *a, const Block *b) {
    if (a->bytes != b->bytes)
        return a->bytes < b->bytes;
    return a->segment != b->segment ? a->segment < b->segment : a->offset < b->offset;
}

int32_t block_search(const Allocator *allocator, const IntVec *list, const Block *key) {
    int32_t low = 0;
    for (int32_t high = list->count; low < high;) {
        int32_t middle = low + (high - low) / 2;
        if (comes_before(block_at(allocator, list->items[middle]), key))
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

void block_unlist(Allocator *allocator, int32_t block) {
    Block *listed = block_at(allocator, block);
    IntVec *list = pool_list(allocator, listed->pool, listed->state);
    int32_t place = block_search(allocator, list, listed);
    list->count--;
    memmove(list->items + place, list->items + place + 1, (size_t)(list->count - place) * sizeof *list->items);
    listed->state = BLOCK_TAKEN;
}

static void link_neighbours(const Allocator *allocator, int32_t block) {
    const Block *middle = block_at(allocator, block);
    if (middle->before != NONE)
        block_at(allocator, middle->before)->after = block;
    if (middle->after != NONE)
        block_at(allocator, middle->after)->before = block;
}

static void absorb(Allocator *allocator, int32_t block, int32_t neighbour) {
    Block *kept = block_at(allocator, block);
    const Block *gone = block_at(allocator, neighbour);
    block_unlist(allocator, neighbour);
    if (kept->before == neighbour)
        kept->before = gone->before;
    else
        kept->after = gone->after;
    kept->offset = MIN(kept->offset, gone->offset);
    kept->bytes += gone->bytes;
    link_neighbours(allocator, block);
    block_forget(allocator, neighbour);
}

void block_list(Allocator *allocator, int32_t block, BlockState state) {
    Block *listed = block_at(allocator, block);
    if (block_is(allocator, listed->before, state))
        absorb(allocator, block, listed->before);
    if (block_is(allocator, listed->after, state))
        absorb(allocator, block, listed->after);
    IntVec *list = pool_list(allocator, listed->pool, state);
    int32_t place = block_search(allocator, list, listed);
    memmove(list->items + place + 1, list->items + place, (size_t)(list->count - place) * sizeof *list->items);
    list->items[place] = block;
    list->count++;
    listed->state = state;
}

int32_t block_split(Allocator *allocator, int32_t block, int64_t bytes) {
    Block whole = *block_at(allocator, block);
    int32_t rest = add_block(allocator, (Block){whole.segment, whole.offset + bytes, whole.bytes - bytes, whole.pool,
                                                block, whole.after, BLOCK_TAKEN});
    block_at(allocator, block)->bytes = bytes;
    link_neighbours(allocator, rest);
    return rest;
}
