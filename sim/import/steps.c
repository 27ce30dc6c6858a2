// Where the training steps begin and end: at the profiler's own marks, or else after each optimizer step.
#include "import/conversion.h"

static bool does_work(const Conversion *conversion, const Operator *candidate) {
    for (int32_t i = 0; i < candidate->call_count; i++) {
        if (conversion->profile->calls.items[candidate->first_call + i].first_work != NONE)
            return true;
    }
    return conversion->rank->on_cpu;
}

// A mark may be there twice, one inside the other, and the last may hold nothing but the profiler's own sync.
static void follow_marks(Conversion *conversion) {
    const Profile *profile = conversion->profile;
    int64_t end_ns = INT64_MIN;
    int32_t next = 0;
    int32_t thread = NONE;
    for (const HostSpan *span = profile->spans.items; span && span < profile->spans.items + profile->spans.count;
         span++) {
        if (span->start_ns < end_ns || (thread != NONE && span->thread != thread) ||
            !text_starts(profile_text(profile, span->name), "ProfilerStep#"))
            continue;
        const Operator *operators = conversion->operators.items;
        while (next < conversion->operators.count &&
               (operators[next].start_ns < span->start_ns || !does_work(conversion, &operators[next])))
            next++;
        if (next == conversion->operators.count || operators[next].start_ns >= span->end_ns)
            continue;
        VEC_PUSH(conversion->scratch, conversion->boundaries_ns, span->start_ns);
        end_ns = span->end_ns;
        conversion->main_thread = thread = span->thread;
    }
    if (thread != NONE)
        VEC_PUSH(conversion->scratch, conversion->boundaries_ns, end_ns);
}

// A loop that ends while the profiler is active leaves a last mark around whatever follows it.
static void drop_trailing_mark(Conversion *conversion) {
    TimeVec *boundaries = &conversion->boundaries_ns;
    int64_t last_backward_ns = INT64_MIN;
    int64_t last_update_ns = INT64_MIN;
    for (int32_t i = 0; i < conversion->operators.count; i++) {
        const Operator *next = &conversion->operators.items[i];
        last_backward_ns = next->phase == PHASE_BACKWARD ? next->start_ns : last_backward_ns;
        last_update_ns = next->phase == PHASE_UPDATE ? next->start_ns : last_update_ns;
    }
    if (boundaries->count < 3 || last_backward_ns < boundaries->items[boundaries->count - 3] ||
        MAX(last_backward_ns, last_update_ns) >= boundaries->items[boundaries->count - 2])
        return;
    boundaries->count--;
    trace_remark(conversion->trace, "The last ProfilerStep has no backward pass, so it does not count as a step.");
}

// A step ends with the last update before the next forward pass.
static void follow_optimizer(Conversion *conversion) {
    const Operator *operators = conversion->operators.items;
    TimeVec *boundaries = &conversion->boundaries_ns;
    VEC_PUSH(conversion->scratch, *boundaries, operators[0].start_ns);
    int64_t end_ns = operators[0].start_ns;
    int64_t updated_ns = INT64_MIN;
    bool has_backward = false;
    for (const Operator *next = operators; next < operators + conversion->operators.count; next++) {
        if (next->phase == PHASE_BACKWARD && updated_ns > VEC_LAST(*boundaries))
            VEC_PUSH(conversion->scratch, *boundaries, updated_ns);
        end_ns = MAX(end_ns, next->end_ns);
        if (next->phase == PHASE_UPDATE && (has_backward || (next > operators && next[-1].end_ns + 1 == updated_ns)))
            updated_ns = next->end_ns + 1;
        has_backward = next->phase == PHASE_BACKWARD || (has_backward && next->phase == PHASE_FORWARD);
    }
    bool has_updates = updated_ns != INT64_MIN;
    if (boundaries->count == 1 || updated_ns > VEC_LAST(*boundaries))
        VEC_PUSH(conversion->scratch, *boundaries, boundaries->count == 1 ? end_ns + 1 : updated_ns);
    if (!has_updates)
        trace_remark(conversion->trace,
                     "The profile shows neither ProfilerStep nor an optimizer step, so all of it counts as one step.");
}

// What follows a step's last backward operator happens once a step: DDP's copies, clipping, the optimizer.
static void settle_phases(Conversion *conversion) {
    Operator *operators = conversion->operators.items;
    for (int32_t end = conversion->operators.count, first = 0; end > 0; end = first) {
        int32_t last_backward = NONE;
        for (first = end; first > 0 && operators[first - 1].step == operators[end - 1].step; first--) {
            if (last_backward == NONE && operators[first - 1].phase == PHASE_BACKWARD)
                last_backward = first - 1;
        }
        for (int32_t i = last_backward + 1; last_backward != NONE && i < end; i++)
            operators[i].phase = PHASE_UPDATE;
    }
}

// Before PyTorch 1.10, the sums and casts of gradients between two backward nodes had no span around them. Unlike
// another microbatch's forward pass, they have no sequence numbers.
static void adopt_between_nodes(Conversion *conversion) {
    Operator *operators = conversion->operators.items;
    int32_t last_backward = NONE;
    for (int32_t i = 0; i < conversion->operators.count; i++) {
        const Operator *next = &operators[i];
        if (next->phase == PHASE_BACKWARD) {
            bool continues = last_backward != NONE && operators[last_backward].step == next->step;
            for (int32_t between = last_backward + 1; continues && between < i; between++)
                operators[between].phase = PHASE_BACKWARD;
            last_backward = i;
        } else if (last_backward != NONE &&
                   (next->phase == PHASE_UPDATE || next->thread != operators[last_backward].thread ||
                    (next->span != NONE && conversion->profile->spans.items[next->span].sequence != NONE))) {
            last_backward = NONE;
        }
    }
}

void steps_find(Conversion *conversion) {
    follow_marks(conversion);
    drop_trailing_mark(conversion);
    if (conversion->boundaries_ns.count == 0 && conversion->operators.count > 0)
        follow_optimizer(conversion);
    TimeVec boundaries = conversion->boundaries_ns;
    int32_t passed = 0;
    for (int32_t i = 0; i < conversion->operators.count; i++) {
        Operator *next = &conversion->operators.items[i];
        while (passed < boundaries.count && boundaries.items[passed] <= next->start_ns)
            passed++;
        next->step = passed < boundaries.count ? passed - 1 : NONE;
    }
    adopt_between_nodes(conversion);
    settle_phases(conversion);
}
