#include "engine/random_graph.h"

// One of the set, or none if it is empty. Mostly a recent one, as in a network, and at times any, as in its backward
// pass.
static TensorSet pick(Dice *dice, TensorSet set) {
    if (!set)
        return 0;
    int32_t count = __builtin_popcountll(set);
    for (int32_t skipped = roll(dice, one_in(dice, 2) ? 0 : MAX(0, count - 3), count - 1); skipped > 0; skipped--)
        set &= set - 1;
    return set & -set;
}

static void add_outputs(Dice *dice, RandomGraph *graph, RandomOp *op, int32_t *made) {
    for (int32_t count = one_in(dice, 5) ? 2 : 1; count > 0 && *made < GRAPH_TENSORS; count--, ++*made) {
        op->out |= UINT64_C(1) << *made;
        graph->kinds[*made] = one_in(dice, 12) ? TENSOR_GRADIENT : TENSOR_ACTIVATION;
        graph->kept |= one_in(dice, 30) ? UINT64_C(1) << *made : 0;
    }
}

RandomGraph random_graph(Dice *dice, bool has_side_streams) {
    RandomGraph graph = {.kinds = {TENSOR_PARAMETER, TENSOR_PARAMETER, TENSOR_BUFFER, TENSOR_INPUT}, .found = 15};
    for (int32_t i = 0; i < GRAPH_TENSORS; i++)
        graph.bytes[i] = roll(dice, 1, 4) * GRAPH_BLOCK_BYTES + (INT64_C(1) << i);
    TensorSet usable = graph.found;
    int32_t made = 4;
    for (RandomOp *op = graph.ops; op < graph.ops + GRAPH_OPS; op++) {
        op->time_ns = 1000 * roll(dice, 1, 5);
        op->workspace_bytes = one_in(dice, 5) ? roll(dice, 1, 6) * GRAPH_BLOCK_BYTES : 0;
        op->opaque = one_in(dice, 30);
        op->is_update = op >= graph.ops + GRAPH_OPS - 2;
        if (has_side_streams && one_in(dice, 6)) {
            op->stream = roll(dice, 1, 2);
            op->time_ns *= 4;
            op->detached = one_in(dice, 2);
        }
        for (int32_t count = roll(dice, 1, 3); count > 0; count--)
            op->in |= pick(dice, usable);
        for (int32_t chance = 0; chance < 2; chance++)
            op->writes |= one_in(dice, 8) ? pick(dice, usable) : 0;
        op->writes |= one_in(dice, 10) ? usable & 4 : 0;
        if (!op->writes || one_in(dice, 3))
            add_outputs(dice, &graph, op, &made);
        usable |= op->out;
        op->frees = one_in(dice, 6) ? pick(dice, usable & ~UINT64_C(7)) : 0;
        usable &= ~op->frees;
    }
    // One that was never made is resident.
    graph.found |= (UINT64_C(1) << GRAPH_TENSORS) - (UINT64_C(1) << made);
    return graph;
}

static void add_list(Prose *json, const char *key, TensorSet set) {
    prose_add(json, ", \"%s\": [", key);
    for (; set; set &= set - 1)
        prose_add(json, "\"%d\"%s", __builtin_ctzll(set), set & (set - 1) ? ", " : "");
    prose_add(json, "]");
}

const char *random_graph_json(Arena *arena, const RandomGraph *graph) {
    static const char *const TRUTH[] = {"false", "true"};
    Prose json = {.arena = arena};
    for (int32_t i = 0; i < GRAPH_TENSORS; i++)
        prose_add(&json, "%s{\"name\": \"%d\", \"kind\": \"%s\", \"bytes\": %lld, \"keep\": %s}",
                  i ? ",\n" : "{\"tensors\": [", i, TENSOR_KIND_NAMES[graph->kinds[i]], (long long)graph->bytes[i],
                  TRUTH[set_has(graph->kept, i)]);
    for (int32_t i = 0; i < GRAPH_OPS; i++) {
        const RandomOp *op = &graph->ops[i];
        prose_add(&json, "%s{\"name\": \"%d\", \"time\": \"%dns\", \"workspace\": %lld, \"stream\": %d",
                  i ? ",\n" : "],\n\"ops\": [", i, op->time_ns, (long long)op->workspace_bytes, op->stream);
        prose_add(&json, ", \"detached\": %s, \"opaque\": %s, \"phase\": \"%s\"", TRUTH[op->detached],
                  TRUTH[op->opaque], op->is_update ? "update" : "forward");
        add_list(&json, "in", op->in);
        add_list(&json, "out", op->out);
        add_list(&json, "writes", op->writes);
        add_list(&json, "frees", op->frees);
        prose_add(&json, "}");
    }
    prose_add(&json, "]}");
    return prose_text(&json);
}
