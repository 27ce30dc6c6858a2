// What the result file and the timeline call each kind of decision.
#pragma once

#include "engine/engine.h"

// A switch, so that the compiler asks for the name of a new kind.
static inline const char *decision_name(DecisionKind kind) {
    switch (kind) {
    case DECISION_DROP:
        return "drop";
    case DECISION_RECOMPUTE:
        return "recompute";
    case DECISION_COPY:
        return "copy";
    case DECISION_SWAP:
        return "swap";
    case DECISION_PREFETCH:
        return "prefetch";
    case DECISION_RELOAD:
        return "reload";
    }
    return "";
}
