// Each step's tensors, from lives that may span steps. A step stands on its own, so that steps can be played in any
// order and number: what it finds in memory arrives at its start, and what it leaves behind goes at its end.
#include <stdio.h>

#include "import/conversion.h"

typedef struct {
    Conversion *conversion;
    Graph *graph;
    int32_t steps;
    IdMap tensor_by_life_and_step; // a resident tensor's step is NONE
    int64_t resident_bytes;
    int64_t *carried_bytes; // into each step
} Emitting;

static int32_t step_of(const Emitting *emitting, int32_t op) {
    return emitting->graph->ops.items[op].step;
}

static bool is_resident(const Life *life) {
    return life->creator == NONE && life->freed_by == NONE && life->only_step == NONE;
}

static int32_t add_tensor(const Emitting *emitting, const char *stem, Tensor tensor) {
    char name[96];
    snprintf(name, sizeof name, "%.60s#%d", stem, emitting->graph->tensors.count);
    tensor.name = names_intern(emitting->conversion->trace->names, name);
    VEC_PUSH(emitting->conversion->arena, emitting->graph->tensors, tensor);
    return emitting->graph->tensors.count - 1;
}

static void add_access(const Emitting *emitting, int32_t op, AccessMode mode, int32_t tensor) {
    VEC_PUSH(emitting->conversion->arena, emitting->graph->accesses, (Access){op, mode, tensor});
}

static int32_t tensor_in_step(Emitting *emitting, int32_t index, int32_t step) {
    Conversion *conversion = emitting->conversion;
    const Life *life = &conversion->lives.items[index];
    int64_t key = idmap_pair(index, is_resident(life) ? NONE : step);
    int32_t tensor = idmap_get(&emitting->tensor_by_life_and_step, key);
    if (tensor != NONE)
        return tensor;
    bool is_made_here = life->creator != NONE && step_of(emitting, life->creator) == step;
    int32_t end = life->has_block ? life->freed_by : life->last_use;
    bool outlasts_step = end == NONE || step_of(emitting, end) > step;
    const char *stem = is_made_here
                           ? names_text(conversion->trace->names, emitting->graph->ops.items[life->creator].name)
                           : TENSOR_KIND_NAMES[life->kind];
    tensor = add_tensor(emitting, stem,
                        (Tensor){0, life->kind, life->bytes, 0, is_made_here || is_resident(life) ? NONE : step,
                                 .keep = is_made_here && outlasts_step});
    idmap_put(conversion->scratch, &emitting->tensor_by_life_and_step, key, tensor);
    if (is_made_here)
        add_access(emitting, life->creator, ACCESS_OUT, tensor);
    else
        *(is_resident(life) ? &emitting->resident_bytes : &emitting->carried_bytes[step]) += life->bytes;
    if (life->freed_by != NONE && !outlasts_step)
        add_access(emitting, life->freed_by, ACCESS_FREES, tensor);
    return tensor;
}

// Where the allocator's total is the whole truth, what the execution trace adds to it must fit inside it. What compiled
// code allocates looks as if it had always been there.
static void trim_residents(const Emitting *emitting) {
    const Conversion *conversion = emitting->conversion;
    int64_t room_bytes = conversion->step_start_bytes[0];
    Life *lives = conversion->lives.items;
    for (int32_t i = 0; i < conversion->lives.count; i++)
        room_bytes -= lives[i].creator == NONE && lives[i].has_block ? lives[i].bytes : 0;
    for (int32_t i = 0; i < conversion->lives.count; i++) {
        if (is_resident(&lives[i]) && !lives[i].has_block && lives[i].last_use != NONE) {
            lives[i].bytes = MAX(0, MIN(lives[i].bytes, room_bytes));
            room_bytes -= lives[i].bytes;
        }
    }
}

static void add_lives(Emitting *emitting) {
    const Conversion *conversion = emitting->conversion;
    for (int32_t i = 0; i < conversion->lives.count; i++) {
        const Life *life = &conversion->lives.items[i];
        if (life->creator != NONE && (life->bytes > 0 || life->last_use > life->creator))
            tensor_in_step(emitting, i, step_of(emitting, life->creator));
        if (life->freed_by != NONE)
            tensor_in_step(emitting, i, step_of(emitting, life->freed_by));
    }
    for (int32_t i = 0; i < conversion->life_accesses.count; i++) {
        const Access *access = &conversion->life_accesses.items[i];
        const Life *life = &conversion->lives.items[access->target];
        if (access->mode != ACCESS_OUT && access->op != life->creator &&
            (life->freed_by == NONE || access->op <= life->freed_by))
            add_access(emitting, access->op, access->mode,
                       tensor_in_step(emitting, access->target, step_of(emitting, access->op)));
    }
}

// What was live at a step's start that no operator of it touches.
static void add_remainders(const Emitting *emitting) {
    Conversion *conversion = emitting->conversion;
    for (int32_t step = 0; step < emitting->steps; step++) {
        int64_t bytes = conversion->step_start_bytes[step] - emitting->resident_bytes - emitting->carried_bytes[step];
        if (bytes > 0)
            add_tensor(emitting, "unattributed",
                       (Tensor){0, TENSOR_OTHER, bytes, 0, emitting->steps == 1 ? NONE : step, .keep = false});
    }
    if (conversion->execution && !conversion->is_compiled && conversion->rank->memory == MEMORY_SINCE_START)
        conversion->rank->memory = MEMORY_RECORDED;
}

void tensors_emit(Conversion *conversion) {
    Graph *graph = &conversion->rank->graph;
    int32_t steps = graph_step_count(graph);
    Emitting emitting = {conversion, graph, steps, .carried_bytes = ARENA_NEW(conversion->scratch, int64_t, steps)};
    if (conversion->rank->memory == MEMORY_RECORDED || (conversion->is_compiled && conversion->step_start_bytes))
        trim_residents(&emitting);
    add_lives(&emitting);
    if (conversion->step_start_bytes)
        add_remainders(&emitting);
    graph_order_accesses(graph);
}
