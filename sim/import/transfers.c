// What a copy or collective moves. Few profiles put a collective's kind and size on its kernel, but the spans around
// its launch often have them.
#include "base/units.h"
#include "import/conversion.h"
#include "import/vocabulary.h"

// The annotation lists the input, which for an all-gather is one rank's share of a group of unknown size.
static void learn_from_annotation(const Conversion *conversion, const HostSpan *span, Transfer *transfer) {
    CollectiveKind kind = collective_kind(conversion_text(conversion, span->name));
    transfer->collective = kind == COLLECTIVE_OTHER ? transfer->collective : kind;
    const char *shapes = conversion_text(conversion, span->shapes);
    Shape input = shape_of_input(conversion->scratch, shapes, 0);
    double elements = text_equal(shapes, "[[]]") ? 1 : input.elements;
    double bytes = elements * dtype_bytes(conversion_text(conversion, span->dtype));
    bool has_one_input = shape_of_input(conversion->scratch, shapes, 1).dimensions == 0;
    if (bytes > 0 && bytes <= MAX_BYTES && has_one_input && kind != COLLECTIVE_ALL_GATHER)
        transfer->bytes = (int64_t)bytes;
}

static Transfer describe_collective(const Conversion *conversion, const DeviceWork *work) {
    const Profile *profile = conversion->profile;
    CollectiveKind named = collective_kind(profile_text(profile, work->name));
    Transfer transfer = NO_TRANSFER;
    transfer.collective = named;
    int32_t stated = work->transfer;
    // For gloo, `order` is the collective's own span.
    int32_t innermost = conversion->rank->on_cpu ? work->order
                        : work->call == NONE     ? NONE
                                                 : profile->calls.items[work->call].span;
    for (int32_t index = innermost; index != NONE && stated == NONE; index = profile->spans.items[index].parent) {
        const HostSpan *span = &profile->spans.items[index];
        const char *name = profile_text(profile, span->name);
        if (text_starts(name, "nccl:") || text_starts(name, "gloo:"))
            learn_from_annotation(conversion, span, &transfer);
        stated = span->transfer;
    }
    if (stated != NONE) {
        CollectiveKind known = transfer.collective;
        transfer = profile->transfers.items[stated];
        transfer.collective = transfer.collective == COLLECTIVE_OTHER ? known : transfer.collective;
    }
    transfer.group = conversion_keep(conversion, transfer.group);
    return transfer;
}

Transfer transfer_describe(const Conversion *conversion, const DeviceWork *work) {
    if (work->kind == ACTIVITY_COLLECTIVE)
        return describe_collective(conversion, work);
    return work->transfer == NONE ? NO_TRANSFER : conversion->profile->transfers.items[work->transfer];
}
