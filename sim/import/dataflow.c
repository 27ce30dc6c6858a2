// Follows storages through the execution trace. An output that is none of its node's inputs starts a new tensor, also
// when the node is deep inside an operator: pool indices, dropout masks and autocast's copies are made so.
#include "import/conversion.h"

typedef struct {
    Conversion *conversion;
    IdMap life_by_storage;
    // Of the operator being followed:
    int32_t op, first_access;
    bool changes, has_results;
    int32_t first_input;
} Following;

static const TensorSighting *sighting_of(const Conversion *conversion, const ExecutionNode *node, int32_t index) {
    return &conversion->execution->sightings.items[node->first_sighting + index];
}

static int32_t start_life(Following *following, const TensorSighting *sighting, int32_t creator) {
    Conversion *conversion = following->conversion;
    int32_t life =
        conversion_add_life(conversion, sighting->bytes, creator == NONE ? TENSOR_OTHER : TENSOR_ACTIVATION, creator);
    idmap_put(conversion->scratch, &following->life_by_storage, sighting->storage, life);
    return life;
}

static void note(Following *following, AccessMode mode, int32_t life) {
    Conversion *conversion = following->conversion;
    following->changes |= mode != ACCESS_IN;
    VEC_PUSH(conversion->scratch, conversion->life_accesses, (Access){following->op, mode, life});
}

static void follow_input(Following *following, const TensorSighting *sighting) {
    int32_t index = idmap_get(&following->life_by_storage, sighting->storage);
    index = index == NONE ? start_life(following, sighting, NONE) : index;
    Life *life = &following->conversion->lives.items[index];
    // A view at an offset shows more of a flat buffer. A larger one at the start may just be a broadcast.
    if (life->creator == NONE && sighting->has_offset)
        life->bytes = MAX(life->bytes, sighting->bytes);
    if (life->creator != following->op)
        note(following, sighting->is_written ? ACCESS_WRITES : ACCESS_IN, index);
    following->first_input = following->first_input == NONE ? index : following->first_input;
}

// Inputs are listed first, and each has just been noted or was made by this operator. Nothing that is an input can
// have been freed and allocated anew while the operator ran.
static void follow_output(Following *following, const TensorSighting *sighting, bool is_result,
                          const int32_t *read_by) {
    Conversion *conversion = following->conversion;
    int32_t index = idmap_get(&following->life_by_storage, sighting->storage);
    bool is_known =
        index != NONE && (conversion->lives.items[index].creator == following->op || read_by[index] == following->op);
    if (!is_known) {
        index = start_life(following, sighting, following->op);
        note(following, ACCESS_OUT, index);
    }
    conversion->lives.items[index].is_result |= is_result;
    following->has_results |= is_result;
}

// Whether the graph's operator is all that the recorded one did, so that running it again makes its outputs again.
static bool is_repeatable(const Conversion *conversion, const Operator *source) {
    const Profile *profile = conversion->profile;
    for (int32_t call = source->first_call; call < source->first_call + source->call_count; call++) {
        for (int32_t work = profile->calls.items[call].first_work; work != NONE;
             work = profile->works.items[work].next_of_call) {
            if (profile->works.items[work].op != source->op || profile->calls.items[call].is_guessed)
                return false;
        }
    }
    const char *name = profile_text(profile, profile->spans.items[source->span].name);
    // Triton kernels list what they write among their inputs, unmarked.
    return !text_starts(name, "c10d::") && !text_starts(name, "triton_");
}

static void follow_operator(Following *following, const Operator *source, int32_t *read_by) {
    Conversion *conversion = following->conversion;
    const ExecutionNode *nodes = conversion->execution->nodes.items;
    *following = (Following){
        conversion, following->life_by_storage, source->op, conversion->life_accesses.count, false, false, NONE};
    for (int32_t node = source->node; node != NONE; node = nodes[node].next_inside) {
        for (int32_t i = 0; i < nodes[node].sighting_count; i++) {
            const TensorSighting *sighting = sighting_of(conversion, &nodes[node], i);
            if (sighting->on_cpu != conversion->rank->on_cpu)
                continue;
            if (sighting->is_output) {
                follow_output(following, sighting, node == source->node, read_by);
            } else {
                follow_input(following, sighting);
                read_by[idmap_get(&following->life_by_storage, sighting->storage)] = source->op;
            }
        }
    }
    Op *op = &conversion->rank->graph.ops.items[source->op];
    op->opaque = !is_repeatable(conversion, source);
    op->shapes = op->shapes ? op->shapes : conversion_keep(conversion, nodes[source->node].shapes);
    bool shows_gradient = source->accumulates_gradient && conversion_follows_gradients(conversion);
    bool is_view = !following->changes && following->has_results && !op->opaque;
    int32_t end = is_view ? following->first_access : conversion->life_accesses.count;
    conversion->life_accesses.count = following->first_access;
    for (int32_t i = following->first_access; i < end; i++) {
        Access access = conversion->life_accesses.items[i];
        conversion_add_access(conversion, access.op, access.mode, access.target);
        if (shows_gradient && access.mode == ACCESS_WRITES)
            conversion->lives.items[access.target].kind = TENSOR_GRADIENT;
    }
    // With nothing to add it to, AccumulateGrad keeps the incoming tensor itself.
    if (is_view && shows_gradient && following->first_input != NONE &&
        text_equal(conversion_text(conversion, nodes[source->node].name), "aten::detach"))
        conversion->lives.items[following->first_input].kind = TENSOR_GRADIENT;
}

// What aten::empty made, and no known operator filled, was filled by a kernel that cannot be run again.
static void pin_blanks(const Conversion *conversion) {
    bool *is_filled = ARENA_NEW(conversion->scratch, bool, conversion->lives.count);
    for (int32_t i = 0; i < conversion->life_accesses.count; i++) {
        const Access *access = &conversion->life_accesses.items[i];
        int32_t creator = conversion->lives.items[access->target].creator;
        is_filled[access->target] |= access->mode == ACCESS_WRITES;
        if (access->mode != ACCESS_IN || is_filled[access->target] || creator == NONE)
            continue;
        Op *op = &conversion->rank->graph.ops.items[creator];
        op->opaque |= text_contains(names_text(conversion->trace->names, op->name), "empty");
    }
}

void dataflow_follow(Conversion *conversion) {
    Following following = {.conversion = conversion};
    // No more lives can start than there are sightings.
    int32_t *read_by = indices_new(conversion->scratch, conversion->execution->sightings.count);
    for (int32_t i = 0; i < conversion->operators.count; i++) {
        if (conversion->operators.items[i].node != NONE)
            follow_operator(&following, &conversion->operators.items[i], read_by);
    }
    pin_blanks(conversion);
    conversion->rank->memory = MEMORY_ESTIMATED;
}
