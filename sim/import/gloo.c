// On a CPU, gloo's worker threads are the streams, and collectives start in the order of their c10d operators.
#include "import/conversion.h"
#include "import/vocabulary.h"

static int by_start(const void *first, const void *second) {
    const DeviceWork *a = first;
    const DeviceWork *b = second;
    return a->start_ns != b->start_ns ? COMPARE(a->start_ns, b->start_ns) : COMPARE(a->order, b->order);
}

static void add_works(Profile *profile) {
    int32_t *stream_of = indices_new(profile->arena, profile->threads.count);
    for (int32_t i = 0; i < profile->spans.count; i++) {
        const HostSpan *span = &profile->spans.items[i];
        if (!text_starts(profile_text(profile, span->name), "gloo:"))
            continue;
        if (stream_of[span->thread] == NONE) {
            stream_of[span->thread] = profile->streams.count;
            const char *thread = profile_text(profile, profile->threads.items[span->thread]);
            VEC_PUSH(profile->arena, profile->streams,
                     names_intern(profile->names, text_format(profile->arena, "gloo, %s", thread)));
        }
        VEC_PUSH(profile->arena, profile->works,
                 (DeviceWork){span->start_ns, span->end_ns, NONE, stream_of[span->thread], i, span->name,
                              ACTIVITY_COLLECTIVE, NONE, NONE, NONE, NONE});
    }
    VEC_SORT(profile->works, by_start);
}

void gloo_adopt(Conversion *conversion) {
    Profile *profile = conversion->profile;
    add_works(profile);
    int32_t next = 0;
    for (int32_t i = 0; i < conversion->operators.count; i++) {
        Operator *source = &conversion->operators.items[i];
        const char *name = profile_text(profile, profile->spans.items[source->span].name);
        while (next < profile->works.count && profile->works.items[next].start_ns < source->start_ns)
            next++;
        if (next < profile->works.count && text_starts(name, "c10d::") &&
            collective_kind(name) == collective_kind(profile_text(profile, profile->works.items[next].name)))
            source->gloo_work = next++;
    }
}
