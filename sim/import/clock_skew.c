// The GPU's clock can be milliseconds off the host's, which hides what waited for what. Work starts after its launch
// does, and ends before a call that waits for it returns; the least shift that makes both true corrects it.
#include "base/units.h"
#include "import/conversion.h"

enum { SMALLEST_SKEW_NS = 10000, NOTABLE_SKEW_NS = 100000 };

// A launch and the end of its work, or a device sync.
typedef struct {
    int64_t issued_ns, end_ns;
    bool is_sync;
} Moment;

static int by_issue(const void *first, const void *second) {
    const Moment *a = first;
    const Moment *b = second;
    if (a->issued_ns != b->issued_ns || a->is_sync != b->is_sync)
        return a->issued_ns != b->issued_ns ? COMPARE(a->issued_ns, b->issued_ns) : COMPARE(b->is_sync, a->is_sync);
    return COMPARE(a->end_ns, b->end_ns);
}

static int64_t least_shift_ns(const Profile *profile) {
    int64_t least_ns = INT64_MIN;
    for (int32_t i = 0; i < profile->works.count; i++) {
        const DeviceWork *work = &profile->works.items[i];
        if (work->call != NONE)
            least_ns = MAX(least_ns, profile->calls.items[work->call].start_ns - work->start_ns);
    }
    return least_ns;
}

static int64_t greatest_shift_ns(Arena *arena, const Profile *profile) {
    int64_t greatest_ns = INT64_MAX;
    VEC(Moment) moments = {0};
    for (int32_t i = 0; i < profile->calls.count; i++) {
        const HostCall *call = &profile->calls.items[i];
        if (call->kind == ACTIVITY_DEVICE_SYNC)
            VEC_PUSH(arena, moments, (Moment){call->start_ns, call->end_ns, true});
        for (int32_t index = call->first_work; index != NONE; index = profile->works.items[index].next_of_call) {
            const DeviceWork *work = &profile->works.items[index];
            if (!call->is_guessed)
                VEC_PUSH(arena, moments, (Moment){call->end_ns, work->end_ns, false});
            if (call->kind == ACTIVITY_BLOCKING_LAUNCH && work->kind == ACTIVITY_COPY_OUT)
                greatest_ns = MIN(greatest_ns, call->end_ns - work->end_ns);
        }
    }
    VEC_SORT(moments, by_issue);
    int64_t busy_until_ns = INT64_MIN;
    for (int32_t i = 0; i < moments.count; i++) {
        const Moment *moment = &moments.items[i];
        if (!moment->is_sync)
            busy_until_ns = MAX(busy_until_ns, moment->end_ns);
        else if (busy_until_ns != INT64_MIN)
            greatest_ns = MIN(greatest_ns, moment->end_ns - busy_until_ns);
    }
    arena_release(moments.items);
    return greatest_ns;
}

void clock_skew_correct(Conversion *conversion) {
    Profile *profile = conversion->profile;
    if (profile->has_several_gpus)
        return;
    int64_t least_ns = least_shift_ns(profile);
    int64_t greatest_ns = greatest_shift_ns(conversion->scratch, profile);
    int64_t shift_ns = MIN(MAX(0, least_ns), greatest_ns);
    int64_t skew_ns = MAX(shift_ns, -shift_ns);
    // No one shift suits clocks that drift apart.
    if (least_ns > greatest_ns || skew_ns < SMALLEST_SKEW_NS || (double)skew_ns > MAX_TIME_NS)
        return;
    for (int32_t i = 0; i < profile->works.count; i++) {
        profile->works.items[i].start_ns += shift_ns;
        profile->works.items[i].end_ns += shift_ns;
    }
    if (skew_ns >= NOTABLE_SKEW_NS)
        trace_remark(conversion->trace, "The GPU's clock was off the host's, and its times were shifted to fit.");
}
