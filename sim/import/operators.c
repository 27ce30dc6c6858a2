// The outermost operators of each thread, with the calls inside them and what the spans around them say.
#include "import/conversion.h"
#include "import/vocabulary.h"

// A span that is open, with what it and those around it mean.
typedef struct {
    int32_t span, top_span;
    int32_t owner; // the operator that it is or is inside, or NONE
    Phase phase;
    bool accumulates_gradient, is_gloo;
    Name module;
} Scope;

typedef struct {
    Conversion *conversion;
    VEC(Scope) scopes;
} Walk;

static const Scope OUTSIDE = {NONE, NONE, NONE, PHASE_FORWARD, false, false, 0};

// The innermost span that holds this interval's start. With times in whole microseconds, what starts as a span ends is
// inside it only if it takes no time.
static Scope scope_at(Walk *walk, int32_t thread, int64_t start_ns, int64_t end_ns) {
    for (; walk->scopes.count > 0; walk->scopes.count--) {
        const HostSpan *span = &walk->conversion->profile->spans.items[VEC_LAST(walk->scopes).span];
        if (span->thread == thread && (start_ns < span->end_ns || end_ns == span->end_ns))
            return VEC_LAST(walk->scopes);
    }
    return OUTSIDE;
}

static int32_t add_operator(Conversion *conversion, const Scope *scope, int32_t thread, int64_t start_ns,
                            int64_t end_ns, bool is_bare) {
    VEC_PUSH(conversion->scratch, conversion->operators,
             (Operator){start_ns, end_ns, thread, scope->span, scope->top_span, 0, 0, scope->phase, is_bare,
                        scope->accumulates_gradient, scope->module, NONE, NONE, NONE, NONE});
    return conversion->operators.count - 1;
}

static void enter_span(Walk *walk, int32_t index) {
    Conversion *conversion = walk->conversion;
    HostSpan *span = &conversion->profile->spans.items[index];
    const char *name = conversion_text(conversion, span->name);
    Scope scope = scope_at(walk, span->thread, span->start_ns, span->end_ns);
    // An annotation starts inside the operator that opens it, and outlasts it.
    if (text_starts(name, "profiler::"))
        return;
    span->parent = scope.span;
    scope.span = index;
    if (scope.owner == NONE && name_is_operator(name, span->is_annotation) && !scope.is_gloo) {
        scope.owner = add_operator(conversion, &scope, span->thread, span->start_ns, span->end_ns, false);
    } else if (scope.owner == NONE) {
        bool is_backward = !span->is_annotation && name_is_backward(name);
        scope.top_span = scope.top_span == NONE && is_backward ? index : scope.top_span;
        scope.phase = is_backward ? PHASE_BACKWARD : text_starts(name, "Optimizer.") ? PHASE_UPDATE : scope.phase;
        scope.accumulates_gradient |= text_equal(name, ACCUMULATE_GRAD);
        scope.is_gloo |= text_starts(name, "gloo:");
        conversion->has_gloo |= scope.is_gloo;
        conversion->is_compiled |= text_equal(name, "CompiledFunction") || text_starts(name, "Torch-Compiled Region");
        if (text_starts(name, "nn.Module: "))
            scope.module = names_intern(conversion->trace->names, name + strlen("nn.Module: "));
    }
    VEC_PUSH(conversion->scratch, walk->scopes, scope);
}

static void enter_call(Walk *walk, int32_t index) {
    Conversion *conversion = walk->conversion;
    HostCall *call = &conversion->profile->calls.items[index];
    Scope scope = scope_at(walk, call->thread, call->start_ns, call->end_ns);
    call->span = scope.span;
    if (scope.owner == NONE && (call->kind == ACTIVITY_EVENT_RECORD || call->kind == ACTIVITY_STREAM_WAIT))
        return;
    if (scope.owner == NONE)
        scope.owner = add_operator(conversion, &scope, call->thread, call->start_ns, call->end_ns, true);
    Operator *found = &conversion->operators.items[scope.owner];
    if (found->call_count == 0)
        found->first_call = index;
    found->call_count = index + 1 - found->first_call;
}

static int by_start(const void *first, const void *second) {
    const Operator *a = first;
    const Operator *b = second;
    if (a->start_ns != b->start_ns || a->thread != b->thread)
        return a->start_ns != b->start_ns ? COMPARE(a->start_ns, b->start_ns) : COMPARE(a->thread, b->thread);
    return COMPARE(a->op, b->op);
}

// Threads that load data or watch the network hold nothing up. On a CPU, only training's own threads are the device.
static void keep_working_threads(Conversion *conversion) {
    const Profile *profile = conversion->profile;
    int64_t *weights = ARENA_NEW(conversion->scratch, int64_t, profile->threads.count);
    bool *works = ARENA_NEW(conversion->scratch, bool, profile->threads.count);
    for (int32_t i = 0; i < profile->calls.count; i++)
        works[profile->calls.items[i].thread] |= profile->calls.items[i].first_work != NONE;
    for (int32_t i = 0; i < conversion->operators.count; i++) {
        const Operator *found = &conversion->operators.items[i];
        works[found->thread] |= found->phase != PHASE_FORWARD;
        if (found->phase != PHASE_BACKWARD)
            weights[found->thread] +=
                conversion->rank->on_cpu ? 1 + found->end_ns - found->start_ns : 1 + 4 * (int64_t)found->call_count;
    }
    for (int32_t thread = 0; thread < profile->threads.count; thread++)
        conversion->main_thread = weights[thread] > weights[conversion->main_thread] ? thread : conversion->main_thread;
    int32_t kept = 0;
    for (int32_t i = 0; i < conversion->operators.count; i++) {
        Operator found = conversion->operators.items[i];
        found.op = i; // for now, to break ties
        if (works[found.thread] || found.thread == conversion->main_thread)
            conversion->operators.items[kept++] = found;
    }
    conversion->operators.count = kept;
}

void operators_find(Conversion *conversion) {
    const Profile *profile = conversion->profile;
    Walk walk = {.conversion = conversion};
    for (int32_t span = 0, call = 0; span < profile->spans.count || call < profile->calls.count;) {
        bool span_is_next = call == profile->calls.count;
        if (span < profile->spans.count && call < profile->calls.count) {
            const HostSpan *a = &profile->spans.items[span];
            const HostCall *b = &profile->calls.items[call];
            span_is_next = a->thread != b->thread
                               ? a->thread < b->thread
                               : a->start_ns < b->start_ns || (a->start_ns == b->start_ns && a->end_ns >= b->end_ns);
        }
        if (span_is_next)
            enter_span(&walk, span++);
        else
            enter_call(&walk, call++);
    }
    keep_working_threads(conversion);
    VEC_SORT(conversion->operators, by_start);
    for (int32_t i = 0; i < conversion->operators.count; i++)
        conversion->operators.items[i].op = NONE;
}
