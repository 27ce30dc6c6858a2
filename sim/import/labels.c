// What the files do not state outright: what each tensor holds, the layers, and the batch.
#include "import/conversion.h"
#include "import/vocabulary.h"

typedef struct {
    bool is_used_in_pass, is_updated, is_written_in_pass;
} Usage;

static TensorKind kind_by_usage(const Conversion *conversion, const Life *life, Usage usage, bool has_update) {
    const Op *ops = conversion->rank->graph.ops.items;
    if (life->creator == NONE && usage.is_used_in_pass)
        return usage.is_updated           ? TENSOR_PARAMETER
               : usage.is_written_in_pass ? TENSOR_BUFFER
               : has_update               ? TENSOR_OTHER
                                          : TENSOR_PARAMETER;
    if (life->creator == NONE)
        return usage.is_updated ? TENSOR_OPTIMIZER : TENSOR_OTHER;
    if (ops[life->creator].phase == PHASE_UPDATE && life->last_use != NONE &&
        ops[life->last_use].step > ops[life->creator].step)
        return TENSOR_OPTIMIZER;
    return life->creator + 1 < conversion->rank->graph.ops.count && ops[life->creator + 1].kind == OP_COPY_IN
               ? TENSOR_INPUT
               : life->kind;
}

void labels_name_kinds(Conversion *conversion) {
    const Op *ops = conversion->rank->graph.ops.items;
    Usage *usages = ARENA_NEW(conversion->scratch, Usage, conversion->lives.count);
    bool has_update = false;
    int32_t first_read = NONE;
    for (int32_t i = 0; i < conversion->life_accesses.count; i++) {
        const Access *access = &conversion->life_accesses.items[i];
        bool in_update = ops[access->op].phase == PHASE_UPDATE;
        Usage *usage = &usages[access->target];
        usage->is_used_in_pass |= !in_update;
        usage->is_updated |= in_update && access->mode == ACCESS_WRITES;
        usage->is_written_in_pass |= !in_update && access->mode == ACCESS_WRITES;
        has_update |= usage->is_updated;
        first_read = first_read == NONE && access->mode == ACCESS_IN && !in_update ? access->target : first_read;
    }
    for (int32_t i = 0; i < conversion->lives.count; i++) {
        Life *life = &conversion->lives.items[i];
        if (life->kind != TENSOR_GRADIENT)
            life->kind = kind_by_usage(conversion, life, usages[i], has_update);
        if (i == first_read && life->creator == NONE && life->kind == TENSOR_OTHER)
            life->kind = TENSOR_INPUT;
    }
}

// A forward operator that is the first in its step to read a parameter begins a layer.
static const bool *find_layer_starts(const Conversion *conversion) {
    const Graph *graph = &conversion->rank->graph;
    int32_t *read_in_step = indices_new(conversion->scratch, conversion->lives.count);
    bool *begins_layer = ARENA_NEW(conversion->scratch, bool, graph->ops.count);
    for (int32_t i = 0; i < conversion->life_accesses.count; i++) {
        const Access *access = &conversion->life_accesses.items[i];
        const Op *op = &graph->ops.items[access->op];
        if (op->phase != PHASE_FORWARD || conversion->lives.items[access->target].kind != TENSOR_PARAMETER)
            continue;
        begins_layer[access->op] |= read_in_step[access->target] != op->step;
        read_in_step[access->target] = op->step;
    }
    return begins_layer;
}

// A backward operator belongs to the layer of the forward one with its autograd sequence number. A forward one that
// makes several autograd nodes carries the number of its first.
static int32_t follow_sequence(const Conversion *conversion, const Operator *source, IdMap *layers, int32_t layer) {
    enum { MOST_NODES = 16 };
    const HostSpan *spans = conversion->profile->spans.items;
    if (source->top_span != NONE) {
        int32_t forward_layer = idmap_get(layers, spans[source->top_span].sequence);
        return forward_layer == NONE ? layer : forward_layer;
    }
    for (int64_t ahead = 0; ahead < MOST_NODES && !source->is_bare && spans[source->span].sequence != NONE; ahead++)
        idmap_put(conversion->scratch, layers, spans[source->span].sequence + ahead, layer);
    return layer;
}

void labels_number_layers(Conversion *conversion) {
    const Graph *graph = &conversion->rank->graph;
    const bool *begins_layer = find_layer_starts(conversion);
    IdMap layer_by_sequence = {0};
    int32_t layer = 0;
    int32_t begun = 0;
    for (int32_t op = 0, next = 0; conversion->execution && op < graph->ops.count; op++) {
        if (op > 0 && graph->ops.items[op].step != graph->ops.items[op - 1].step)
            layer = begun = 0;
        while (next < conversion->operators.count && conversion->operators.items[next].op < op)
            next++;
        layer = begins_layer[op] ? begun++ : layer;
        if (next < conversion->operators.count && conversion->operators.items[next].op == op)
            layer = follow_sequence(conversion, &conversion->operators.items[next], &layer_by_sequence, layer);
        graph->ops.items[op].layer = layer;
    }
}

// The leading size of what the first convolution, linear layer or embedding is applied to.
int32_t labels_guess_batch(Conversion *conversion) {
    const Graph *graph = &conversion->rank->graph;
    const Names *names = conversion->trace->names;
    for (const Op *op = graph->ops.items; op && op < graph->ops.items + graph->ops.count; op++) {
        const char *name = names_text(names, op->name);
        bool is_lookup = text_equal(name, "aten::embedding");
        if (op->phase != PHASE_FORWARD ||
            !(is_lookup || text_equal(name, "aten::linear") || text_starts(name, "aten::conv")))
            continue;
        Shape input = shape_of_input(conversion->scratch, names_text(names, op->shapes), is_lookup);
        if (input.dimensions < 2 || input.leading < 1 || input.leading > INT32_MAX)
            return 0;
        trace_remark(
            conversion->trace,
            text_format(
                conversion->scratch,
                "The batch of %.0f is a guess from the first %s's input; `dryepoch import --batch N` states it.",
                input.leading, name));
        return (int32_t)input.leading;
    }
    return 0;
}
