// Where the execution trace does not show the gradients, AccumulateGrad's input shapes give their sizes.
#include "base/units.h"
#include "import/blocks.h"
#include "import/vocabulary.h"

// A life that may be a gradient.
typedef struct {
    int32_t step; // NONE for one that lasts through all
    int64_t bytes;
    int32_t life, creator;
    int32_t taken_in; // the latest step in which it was, or NONE
} Candidate;

typedef VEC(Candidate) CandidateVec;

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

static int by_step_and_size(const void *first, const void *second) {
    const Candidate *a = first;
    const Candidate *b = second;
    if (a->step != b->step || a->bytes != b->bytes)
        return a->step != b->step ? COMPARE(a->step, b->step) : COMPARE(a->bytes, b->bytes);
    return a->creator != b->creator ? COMPARE(a->creator, b->creator) : COMPARE(a->life, b->life);
}

// Blocks that a backward pass made and that outlast it, and lasting gradients that other steps' tensors show.
static CandidateVec find_candidates(const Conversion *conversion) {
    const Op *ops = conversion->rank->graph.ops.items;
    CandidateVec candidates = {0};
    for (int32_t i = 0; i < conversion->lives.count; i++) {
        const Life *life = &conversion->lives.items[i];
        bool is_lasting = life->kind == TENSOR_GRADIENT && life->creator == NONE && life->freed_by == NONE;
        bool is_made = life->has_block && life->creator != NONE && ops[life->creator].phase == PHASE_BACKWARD &&
                       (life->freed_by == NONE || ops[life->freed_by].phase != PHASE_BACKWARD);
        if (is_lasting || is_made)
            VEC_PUSH(conversion->scratch, candidates,
                     (Candidate){is_made ? ops[life->creator].step : NONE, life->bytes, i, life->creator, NONE});
    }
    VEC_SORT(candidates, by_step_and_size);
    return candidates;
}

// The smallest that is large enough, exists at `op`, and is not yet taken in its step. NONE if there is none.
static int32_t take_candidate(const Conversion *conversion, CandidateVec candidates, Candidate wanted, int32_t op) {
    enum { MOST_TRIED = 4096 };
    int32_t step = conversion->rank->graph.ops.items[op].step;
    int32_t low = 0;
    for (int32_t high = candidates.count; low < high;) {
        int32_t middle = low + (high - low) / 2;
        if (by_step_and_size(&candidates.items[middle], &wanted) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    for (int32_t i = low; i < MIN(candidates.count, low + MOST_TRIED); i++) {
        Candidate *candidate = &candidates.items[i];
        if (candidate->step != wanted.step || candidate->bytes > largest_block_bytes(wanted.bytes))
            break;
        int32_t freed_by = conversion->lives.items[candidate->life].freed_by;
        if (candidate->taken_in != step && candidate->creator <= op && (freed_by == NONE || freed_by > op)) {
            candidate->taken_in = step;
            return candidate->life;
        }
    }
    return NONE;
}

static void add_gradient(Conversion *conversion, CandidateVec candidates, const Operator *source, int64_t bytes) {
    int32_t life = take_candidate(conversion, candidates, (Candidate){source->step, bytes, NONE, NONE, 0}, source->op);
    if (life == NONE)
        life = take_candidate(conversion, candidates, (Candidate){NONE, bytes, NONE, NONE, 0}, source->op);
    if (life == NONE) {
        life = conversion_add_life(conversion, bytes, TENSOR_GRADIENT, NONE);
        conversion->lives.items[life].only_step = source->step;
    }
    conversion->lives.items[life].kind = TENSOR_GRADIENT;
    conversion_add_access(conversion, source->op, ACCESS_WRITES, life);
}

// A step that accumulates has several backward passes over the same gradients, so only its last counts.
void gradients_find(Conversion *conversion) {
    const Profile *profile = conversion->profile;
    const Graph *graph = &conversion->rank->graph;
    int32_t *last_forward = indices_new(conversion->scratch, graph_step_count(graph));
    bool *is_known = ARENA_NEW(conversion->scratch, bool, graph_step_count(graph));
    for (int32_t i = 0; i < conversion->operators.count; i++) {
        const Operator *source = &conversion->operators.items[i];
        if (source->op != NONE && source->phase == PHASE_FORWARD && source->thread == conversion->main_thread)
            last_forward[source->step] = source->op;
        if (source->node != NONE)
            is_known[source->step] = conversion_follows_gradients(conversion);
    }
    CandidateVec candidates = find_candidates(conversion);
    for (const HostSpan *span = profile->spans.items; span && span < profile->spans.items + profile->spans.count;
         span++) {
        if (span->shapes == 0 || !text_equal(profile_text(profile, span->name), ACCUMULATE_GRAD))
            continue;
        const Operator *source = operator_at(conversion, span->end_ns);
        if (!source || is_known[source->step] || source->op < last_forward[source->step])
            continue;
        Shape shape = shape_of_input(conversion->scratch, profile_text(profile, span->shapes), 0);
        double bytes = (shape.dimensions ? shape.elements : 1) * dtype_bytes(profile_text(profile, span->dtype));
        if (bytes > 0)
            add_gradient(conversion, candidates, source, (int64_t)MIN(bytes, MAX_BYTES));
    }
}
