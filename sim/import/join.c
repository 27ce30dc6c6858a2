// Which node of the execution trace each operator of the profile is: by record function id, or else the nth of a name.
#include "import/conversion.h"
#include "import/vocabulary.h"

// A step's tensors count as known if at least this share of its operators agree.
#define LEAST_AGREEMENT 0.9

static const HostSpan *span_of(const Conversion *conversion, const Operator *source) {
    return &conversion->profile->spans.items[source->span];
}

static void join_by_id(Conversion *conversion, Arena *scratch) {
    const ExecutionNode *nodes = conversion->execution->nodes.items;
    IdMap by_id = {0};
    for (int32_t i = 0; i < conversion->execution->nodes.count; i++) {
        if (nodes[i].root == i && nodes[i].record_id > 0)
            idmap_put(scratch, &by_id, nodes[i].record_id, i);
    }
    for (int32_t i = 0; i < conversion->operators.count; i++) {
        Operator *source = &conversion->operators.items[i];
        int32_t node = source->is_bare ? NONE : idmap_get(&by_id, span_of(conversion, source)->record_id);
        source->node = node != NONE && nodes[node].name == span_of(conversion, source)->name ? node : NONE;
    }
}

// Both files count from the first step mark that they share, or else from their starts.
static void find_anchor(const Conversion *conversion, int32_t *first_node, int64_t *first_ns) {
    const Profile *profile = conversion->profile;
    for (int32_t node = 0; node < conversion->execution->nodes.count; node++) {
        Name name = conversion->execution->nodes.items[node].name;
        for (int32_t i = 0; text_starts(profile_text(profile, name), "ProfilerStep#") && i < profile->spans.count;
             i++) {
            if (profile->spans.items[i].name == name) {
                *first_node = node;
                *first_ns = profile->spans.items[i].start_ns;
                return;
            }
        }
    }
}

static void join_by_name(Conversion *conversion, Arena *scratch) {
    const ExecutionNode *nodes = conversion->execution->nodes.items;
    int32_t first_node = 0;
    int64_t first_ns = INT64_MIN;
    find_anchor(conversion, &first_node, &first_ns);
    int32_t *next_named = indices_new(scratch, conversion->profile->names->texts.count);
    int32_t *following = indices_new(scratch, conversion->execution->nodes.count);
    for (int32_t i = conversion->execution->nodes.count - 1; i >= first_node; i--) {
        if (nodes[i].root == i) {
            following[i] = next_named[nodes[i].name];
            next_named[nodes[i].name] = i;
        }
    }
    for (int32_t i = 0; i < conversion->operators.count; i++) {
        Operator *source = &conversion->operators.items[i];
        source->node =
            source->is_bare || source->start_ns < first_ns ? NONE : next_named[span_of(conversion, source)->name];
        if (source->node != NONE)
            next_named[nodes[source->node].name] = following[source->node];
    }
}

static bool shapes_differ(const Conversion *conversion, const Operator *source) {
    Name recorded = span_of(conversion, source)->shapes;
    Name executed = conversion->execution->nodes.items[source->node].shapes;
    if (recorded == 0 || executed == 0 || recorded == executed)
        return false;
    Shape a = shape_of_input(conversion->scratch, conversion_text(conversion, recorded), 0);
    Shape b = shape_of_input(conversion->scratch, conversion_text(conversion, executed), 0);
    return a.dimensions > 0 && b.dimensions > 0 && a.elements != b.elements;
}

// The share of agreement in the step where it is best. Steps that fall short lose their nodes.
static double keep_agreeing_steps(Conversion *conversion) {
    Operator *operators = conversion->operators.items;
    double best = 0;
    for (int32_t first = 0, end = 0; first < conversion->operators.count; first = end) {
        int32_t named = 0;
        int32_t agreeing = 0;
        for (; end < conversion->operators.count && operators[end].step == operators[first].step; end++) {
            named += !operators[end].is_bare;
            agreeing += operators[end].node != NONE && !shapes_differ(conversion, &operators[end]);
        }
        double share = operators[first].step == NONE ? 0 : (double)agreeing / MAX(named, 1);
        for (int32_t i = first; i < end && share < LEAST_AGREEMENT; i++)
            operators[i].node = NONE;
        best = MAX(best, share);
    }
    return best;
}

Status execution_join(Conversion *conversion, Error *error) {
    Arena *scratch = arena_child_new(conversion->scratch);
    join_by_id(conversion, scratch);
    double share = keep_agreeing_steps(conversion);
    if (share < LEAST_AGREEMENT) {
        join_by_name(conversion, scratch);
        double by_name = keep_agreeing_steps(conversion);
        share = MAX(share, by_name);
    }
    arena_child_free(scratch);
    if (share < LEAST_AGREEMENT)
        return FAIL(error, STATUS_BAD_INPUT,
                    "%s: matches at most %.0f%% of the operators and shapes in a step of %s; record the two together, "
                    "over the same steps, or give the profile alone",
                    conversion->execution->path, 100 * share, conversion->profile->path);
    return STATUS_OK;
}
