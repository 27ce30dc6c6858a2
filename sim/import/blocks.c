// What the allocator's events say: each block's size and release, each operator's workspace, and each step's start.
#include "import/blocks.h"

#include "base/units.h"

typedef struct {
    Conversion *conversion;
    BlockVec blocks;
    IdMap open_by_key;

    int64_t total_bytes; // after the latest event
    int64_t *high_bytes; // for each op: the highest total while it ran, or 0
    int32_t steps_begun;
    int32_t last_allocating_op;
} Replay;

static int by_time(const void *first, const void *second) {
    const MemoryEvent *a = first;
    const MemoryEvent *b = second;
    return a->time_ns != b->time_ns ? COMPARE(a->time_ns, b->time_ns) : COMPARE(a->order, b->order);
}

// Leaves the events of the trace's device, in order. The allocator may number it otherwise than the kernels do.
static void keep_own_events(const Conversion *conversion) {
    Profile *profile = conversion->profile;
    int32_t device = NONE;
    for (int32_t i = 0; i < profile->memory_events.count && !conversion->rank->on_cpu; i++) {
        int32_t other = profile->memory_events.items[i].device;
        device = other != NONE && (device == NONE || other == profile->gpu) ? other : device;
    }
    int32_t kept = 0;
    for (int32_t i = 0; i < profile->memory_events.count && (device != NONE || conversion->rank->on_cpu); i++) {
        if (profile->memory_events.items[i].device == device && profile->memory_events.items[i].bytes != 0)
            profile->memory_events.items[kept++] = profile->memory_events.items[i];
    }
    profile->memory_events.count = kept;
    VEC_SORT(profile->memory_events, by_time);
}

// Old profiles have no addresses, so a free there ends the latest block of its size.
static int64_t key_of(const MemoryEvent *event) {
    return event->address != NONE ? event->address : event->bytes < 0 ? event->bytes : -event->bytes;
}

static int32_t add_block(Replay *replay, int64_t bytes, int32_t creator, int32_t shadowed) {
    VEC_PUSH(replay->conversion->scratch, replay->blocks, (Block){bytes, creator, NONE, NONE, shadowed});
    return replay->blocks.count - 1;
}

// `op` is NONE before the first.
static void apply(Replay *replay, const MemoryEvent *event, int32_t op) {
    Conversion *conversion = replay->conversion;
    for (; op != NONE && replay->steps_begun <= conversion->rank->graph.ops.items[op].step; replay->steps_begun++)
        conversion->step_start_bytes[replay->steps_begun] = replay->total_bytes;
    int32_t open = idmap_get(&replay->open_by_key, key_of(event));
    // With no totals, a block from before the recording was never counted.
    int64_t counted_bytes = replay->total_bytes + (event->bytes > 0 || open != NONE ? event->bytes : 0);
    replay->total_bytes = event->total_bytes >= 0 ? event->total_bytes : MIN(MAX(0, counted_bytes), (int64_t)MAX_BYTES);
    if (event->bytes > 0) {
        idmap_put(conversion->scratch, &replay->open_by_key, key_of(event), add_block(replay, event->bytes, op, open));
        replay->last_allocating_op = op;
        if (op != NONE)
            replay->high_bytes[op] = MAX(replay->high_bytes[op], replay->total_bytes);
        return;
    }
    Block *block = open == NONE ? NULL : &replay->blocks.items[open];
    if (block)
        idmap_put(conversion->scratch, &replay->open_by_key, key_of(event), block->shadowed);
    if (!block && event->total_bytes >= 0) {
        add_block(replay, -event->bytes, NONE, NONE);
        block = &VEC_LAST(replay->blocks);
    }
    if (block) {
        block->freed_by = op;
        block->bytes = op == NONE ? 0 : block->bytes;
    }
}

// The operators of the graph around a moment.
typedef struct {
    const Operator *started; // the latest to have, or NULL
    int32_t before;          // the op of the one before that
    int32_t next;            // a row of the operators
} Cursor;

// An allocation between operators belongs to the next, and a free to the one before. So does a free at the very start
// of an operator, where times in whole microseconds leave it unclear.
static int32_t op_of_event(const Conversion *conversion, Cursor *cursor, const MemoryEvent *event) {
    const Operator *operators = conversion->operators.items;
    for (; cursor->next < conversion->operators.count; cursor->next++) {
        if (operators[cursor->next].op == NONE)
            continue;
        if (operators[cursor->next].start_ns > event->time_ns)
            break;
        cursor->before = cursor->started ? cursor->started->op : NONE;
        cursor->started = &operators[cursor->next];
    }
    const Operator *started = cursor->started;
    if (event->bytes > 0 && event->time_ns >= conversion->boundaries_ns.items[0] &&
        (!started || event->time_ns > started->end_ns))
        return cursor->next < conversion->operators.count ? operators[cursor->next].op
                                                          : conversion->rank->graph.ops.count - 1;
    if (!started)
        return NONE;
    return event->bytes < 0 && event->time_ns == started->start_ns ? cursor->before : started->op;
}

static void replay_events(Replay *replay) {
    const Conversion *conversion = replay->conversion;
    const Profile *profile = conversion->profile;
    Cursor cursor = {.before = NONE};
    for (int32_t i = 0; i < profile->memory_events.count; i++) {
        const MemoryEvent *event = &profile->memory_events.items[i];
        if (event->time_ns > VEC_LAST(conversion->boundaries_ns))
            break;
        int32_t op = op_of_event(conversion, &cursor, event);
        apply(replay, event, MAX(op, replay->last_allocating_op));
    }
    for (; replay->steps_begun < conversion->boundaries_ns.count; replay->steps_begun++)
        conversion->step_start_bytes[replay->steps_begun] = replay->total_bytes;
}

// An operator's workspace is its high-water mark, less all that is alive while it runs.
static void charge_workspace(const Replay *replay) {
    const Conversion *conversion = replay->conversion;
    Graph *graph = &conversion->rank->graph;
    int64_t *made_bytes = ARENA_NEW(conversion->scratch, int64_t, graph->ops.count);
    int64_t *freed_bytes = ARENA_NEW(conversion->scratch, int64_t, graph->ops.count);
    for (int32_t i = 0; i < replay->blocks.count; i++) {
        const Block *block = &replay->blocks.items[i];
        if (block->life != NONE && block->creator != NONE)
            made_bytes[block->creator] += block->bytes;
        if (block->life != NONE && block->freed_by != NONE)
            freed_bytes[block->freed_by] += block->bytes;
    }
    int64_t live_bytes = 0;
    for (int32_t i = 0; i < graph->ops.count; i++) {
        Op *op = &graph->ops.items[i];
        if (i == 0 || op[-1].step != op->step)
            live_bytes = conversion->step_start_bytes[op->step];
        live_bytes += made_bytes[i];
        op->workspace_bytes = replay->high_bytes[i] ? MAX(0, replay->high_bytes[i] - live_bytes) : 0;
        live_bytes -= freed_bytes[i];
    }
}

// With no allocator events, what an operator made for its own use is all that is known of its workspace.
static void estimate_workspace(const Conversion *conversion) {
    for (int32_t i = 0; i < conversion->lives.count; i++) {
        Life *life = &conversion->lives.items[i];
        if (life->creator != NONE && !life->is_result && life->last_use == life->creator) {
            int64_t *workspace_bytes = &conversion->rank->graph.ops.items[life->creator].workspace_bytes;
            *workspace_bytes = MIN(*workspace_bytes + life->bytes, (int64_t)MAX_BYTES);
            life->bytes = 0;
        }
    }
}

void blocks_account(Conversion *conversion) {
    Rank *rank = conversion->rank;
    keep_own_events(conversion);
    if (conversion->profile->memory_events.count == 0 || rank->graph.ops.count == 0) {
        estimate_workspace(conversion);
        return;
    }
    const MemoryEvent *first = conversion->profile->memory_events.items;
    conversion->step_start_bytes = ARENA_NEW(conversion->scratch, int64_t, conversion->boundaries_ns.count);
    Replay replay = {conversion, .total_bytes = first->total_bytes < 0 ? 0 : MAX(0, first->total_bytes - first->bytes),
                     .high_bytes = ARENA_NEW(conversion->scratch, int64_t, rank->graph.ops.count),
                     .last_allocating_op = NONE};
    replay_events(&replay);
    blocks_match(conversion, replay.blocks);
    charge_workspace(&replay);
    // The CPU's allocator counts only what it handed out while a profiler ran.
    rank->memory = first->total_bytes < 0 || rank->on_cpu ? MEMORY_SINCE_START : MEMORY_RECORDED;
}
