// A reentrant checkpoint runs a backward pass of its own, in which its inputs pass for parameters. Their gradients are
// activations, which replicas never reduce.
#include "import/conversion.h"
#include "import/vocabulary.h"

enum { MOST_INPUTS = 16 };

static bool same_shape(Shape a, Shape b) {
    return a.dimensions == b.dimensions && a.leading == b.leading && a.elements == b.elements;
}

// For each input, the last AccumulateGrad of its shape inside the backward span is renamed.
static void hide_inputs(const Conversion *conversion, const HostSpan *forward, int32_t backward) {
    const Profile *profile = conversion->profile;
    HostSpan *spans = profile->spans.items;
    Name accumulate = names_intern(profile->names, ACCUMULATE_GRAD);
    int32_t end = backward + 1;
    while (end < profile->spans.count && spans[end].thread == spans[backward].thread &&
           spans[end].start_ns < spans[backward].end_ns)
        end++;
    for (int32_t input = 0; input < MOST_INPUTS; input++) {
        Shape shape = shape_of_input(conversion->scratch, profile_text(profile, forward->shapes), input);
        for (int32_t i = end - 1; shape.dimensions > 0 && i > backward; i--) {
            if (spans[i].name == accumulate &&
                same_shape(shape, shape_of_input(conversion->scratch, profile_text(profile, spans[i].shapes), 0))) {
                spans[i].name = names_intern(profile->names, "a checkpoint's input");
                break;
            }
        }
    }
}

void checkpoints_hide_inputs(Conversion *conversion) {
    const Profile *profile = conversion->profile;
    const HostSpan *spans = profile->spans.items;
    Name forward_name = names_intern(profile->names, "CheckpointFunction");
    Name backward_name = names_intern(profile->names, "CheckpointFunctionBackward");
    IdMap forward_by_sequence = {0};
    for (int32_t i = 0; i < profile->spans.count; i++) {
        if (spans[i].name == forward_name && spans[i].sequence != NONE)
            idmap_put(conversion->scratch, &forward_by_sequence, spans[i].sequence, i);
    }
    for (int32_t i = 0; i < profile->spans.count; i++) {
        int32_t forward = spans[i].name == backward_name ? idmap_get(&forward_by_sequence, spans[i].sequence) : NONE;
        if (forward != NONE)
            hide_inputs(conversion, &spans[forward], i);
    }
}
