// Which block of the allocator each tensor of the execution trace is. The two files share no ids, so it goes by the
// operator that made it, its size, and how long it was needed.
#include "import/blocks.h"

enum { MOST_TRIED = 4096 };

typedef struct {
    int32_t creator, need; // the last operator that needs it
    int64_t bytes;
    int32_t row;
} Key;

typedef VEC(Key) KeyVec;

static int by_creator_and_size(const void *first, const void *second) {
    const Key *a = first;
    const Key *b = second;
    if (a->creator != b->creator || a->bytes != b->bytes)
        return a->creator != b->creator ? COMPARE(a->creator, b->creator) : COMPARE(a->bytes, b->bytes);
    return a->need != b->need ? COMPARE(a->need, b->need) : COMPARE(a->row, b->row);
}

// Those needed longest have the fewest blocks to choose from, so they choose first.
static int by_need(const void *first, const void *second) {
    const Key *a = first;
    const Key *b = second;
    return a->need != b->need ? COMPARE(b->need, a->need) : COMPARE(a->row, b->row);
}

static int32_t first_not_below(KeyVec keys, Key wanted) {
    int32_t low = 0;
    for (int32_t high = keys.count; low < high;) {
        int32_t middle = low + (high - low) / 2;
        if (by_creator_and_size(&keys.items[middle], &wanted) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

// The free block of this creator, size and no more slack than the allocator leaves, that is released soonest after
// `need`. It must exist by `first_use`.
static Block *find_block(BlockVec blocks, KeyVec keys, Key wanted, int32_t first_use) {
    int64_t most_bytes = largest_block_bytes(wanted.bytes);
    const Key *best = NULL;
    int32_t first = first_not_below(keys, (Key){wanted.creator, NONE, wanted.bytes, NONE});
    for (int32_t i = first; i < MIN(keys.count, first + MOST_TRIED); i++) {
        const Key *key = &keys.items[i];
        if (key->creator != wanted.creator || key->bytes > most_bytes)
            break;
        const Block *block = &blocks.items[key->row];
        if (block->life == NONE && key->need >= wanted.need && block->creator <= first_use &&
            (!best || key->need < best->need))
            best = key;
    }
    return best ? &blocks.items[best->row] : NULL;
}

static void adopt(Conversion *conversion, Block *block, int32_t index) {
    Life *life = &conversion->lives.items[index];
    block->life = index;
    life->bytes = block->bytes;
    life->freed_by = block->freed_by;
    life->has_block = true;
    // One that no known operator made cannot be made again.
    if (life->creator != block->creator) {
        life->creator = block->creator;
        life->kind = life->kind == TENSOR_GRADIENT ? TENSOR_GRADIENT : TENSOR_OTHER;
    }
}

// `by_creator` is false for tensors that the execution trace does not see being made.
static void match_lives(Conversion *conversion, BlockVec blocks, bool by_creator, bool honours_need) {
    Arena *scratch = arena_child_new(conversion->scratch);
    KeyVec keys = {0};
    for (int32_t i = 0; i < blocks.count; i++) {
        const Block *block = &blocks.items[i];
        if (block->life == NONE && block->bytes > 0 && (block->creator != block->freed_by || block->creator == NONE))
            VEC_PUSH(scratch, keys,
                     (Key){by_creator ? block->creator : NONE, block->freed_by == NONE ? INT32_MAX : block->freed_by,
                           block->bytes, i});
    }
    VEC_SORT(keys, by_creator_and_size);
    KeyVec wanted = {0};
    for (int32_t i = 0; i < conversion->lives.count; i++) {
        const Life *life = &conversion->lives.items[i];
        bool is_temporary = !life->is_result && life->last_use == life->creator;
        if (!life->has_block && (life->creator != NONE) == by_creator && life->last_use != NONE && !is_temporary)
            VEC_PUSH(scratch, wanted, (Key){life->creator, honours_need ? life->last_use : 0, life->bytes, i});
    }
    VEC_SORT(wanted, by_need);
    for (int32_t i = 0; i < wanted.count; i++) {
        Block *block =
            find_block(blocks, keys, wanted.items[i], conversion->lives.items[wanted.items[i].row].first_use);
        if (block)
            adopt(conversion, block, wanted.items[i].row);
    }
    arena_child_free(scratch);
}

void blocks_match(Conversion *conversion, BlockVec blocks) {
    match_lives(conversion, blocks, true, true);
    // Code outside the dispatcher can reuse an address, which makes its tensor seem needed for longer than it was.
    match_lives(conversion, blocks, true, false);
    match_lives(conversion, blocks, false, true);
    // The blocks are the whole truth about what was allocated during the steps.
    for (int32_t i = 0; i < conversion->lives.count; i++) {
        Life *life = &conversion->lives.items[i];
        life->bytes = life->has_block || life->creator == NONE ? life->bytes : 0;
    }
    const Op *ops = conversion->rank->graph.ops.items;
    for (Block *block = blocks.items; block && block < blocks.items + blocks.count; block++) {
        if (block->life != NONE || block->bytes == 0 || block->creator == block->freed_by)
            continue;
        bool is_passing = block->creator != NONE && block->freed_by != NONE && ops[block->creator].opaque &&
                          ops[block->creator].step == ops[block->freed_by].step;
        adopt(conversion, block,
              conversion_add_life(conversion, block->bytes, is_passing ? TENSOR_ACTIVATION : TENSOR_OTHER,
                                  block->creator));
    }
}
