// What the files do not state outright: which tensors are gradients and parameters, the layers, and the batch.
#include "base/units.h"
#include "import/blocks.h"
#include "import/vocabulary.h"

// The latest operator of the graph that began by `time_ns`, or NULL.
static const Operator *operator_at(const Conversion *conversion, int64_t time_ns) {
    int32_t low = 0;
    for (int32_t high = conversion->operators.count; low < high;) {
        int32_t middle = low + (high - low) / 2;
        if (conversion->operators.items[middle].start_ns <= time_ns)
            low = middle + 1;
        else
            high = middle;
    }
    while (low > 0 && conversion->operators.items[low - 1].op == NONE &&
           conversion->operators.items[low - 1].step != NONE)
        low--;
    return low > 0 && conversion->operators.items[low - 1].op != NONE ? &conversion->operators.items[low - 1] : NULL;
}

// A block that the backward pass has made by `op`, and that outlasts that pass.
static bool may_be_gradient(const Graph *graph, const Life *life, int32_t op) {
    const Op *ops = graph->ops.items;
    if (!life->has_block || life->kind == TENSOR_GRADIENT || life->creator == NONE || life->creator > op ||
        ops[life->creator].phase != PHASE_BACKWARD || ops[life->creator].step != ops[op].step)
        return false;
    return life->freed_by == NONE || (life->freed_by > op && ops[life->freed_by].phase != PHASE_BACKWARD);
}

// The latest such block of this size. Without an execution trace, lives are in order of creation.
static int32_t find_gradient_block(const Conversion *conversion, int32_t *cursor, int32_t op, int64_t bytes) {
    enum { MOST_TRIED = 256 };
    const Life *lives = conversion->lives.items;
    while (*cursor < conversion->lives.count && lives[*cursor].only_step == NONE && lives[*cursor].creator <= op)
        ++*cursor;
    for (int32_t i = *cursor - 1; i >= MAX(0, *cursor - MOST_TRIED); i--) {
        if (lives[i].bytes >= bytes && lives[i].bytes <= largest_block_bytes(bytes) &&
            may_be_gradient(&conversion->rank->graph, &lives[i], op))
            return i;
    }
    return NONE;
}

// Where the execution trace says nothing, AccumulateGrad's input shapes give the gradients' sizes. A step that
// accumulates has several backward passes over the same gradients, so only its last counts.
void labels_find_gradients(Conversion *conversion) {
    const Profile *profile = conversion->profile;
    const Graph *graph = &conversion->rank->graph;
    int32_t *last_forward = indices_new(conversion->scratch, graph_step_count(graph));
    bool *has_dataflow = ARENA_NEW(conversion->scratch, bool, graph_step_count(graph));
    for (int32_t i = 0; i < conversion->operators.count; i++) {
        const Operator *source = &conversion->operators.items[i];
        if (source->op != NONE && source->phase == PHASE_FORWARD && source->thread == conversion->main_thread)
            last_forward[source->step] = source->op;
        if (source->node != NONE)
            has_dataflow[source->step] = true;
    }
    int32_t cursor = 0;
    for (const HostSpan *span = profile->spans.items; span && span < profile->spans.items + profile->spans.count;
         span++) {
        if (span->shapes == 0 || !text_equal(profile_text(profile, span->name), "torch::autograd::AccumulateGrad"))
            continue;
        const Operator *source = operator_at(conversion, span->end_ns);
        if (!source || has_dataflow[source->step] || source->op < last_forward[source->step])
            continue;
        double elements = shape_of_input(conversion->scratch, profile_text(profile, span->shapes), 0).elements;
        int64_t bytes = (int64_t)MIN(MAX(elements, 1) * dtype_bytes(profile_text(profile, span->dtype)), MAX_BYTES);
        int32_t life =
            conversion->step_start_bytes ? find_gradient_block(conversion, &cursor, source->op, bytes) : NONE;
        if (life == NONE && bytes > 0) {
            life = conversion_add_life(conversion, bytes, TENSOR_GRADIENT, NONE);
            conversion->lives.items[life].only_step = source->step;
        }
        if (life != NONE) {
            conversion->lives.items[life].kind = TENSOR_GRADIENT;
            conversion_add_access(conversion, source->op, ACCESS_WRITES, life);
        }
    }
}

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
