// The order in which a timeline's work was issued: each call is followed by the device work that it launched.
#pragma once

#include "trace/trace.h"

typedef enum { ISSUE_CALL, ISSUE_DEVICE_WORK, ISSUE_RETURN } IssueKind;

typedef struct {
    int64_t time_ns; // negative for work that was launched before the recording began
    int32_t call;    // breaks ties in time
    IssueKind kind;
    int32_t activity;
    int64_t start_ns; // orders the work of one call, which for a CUDA graph is on several streams
} Issue;

typedef VEC(Issue) IssueVec;

// Each track's activities keep their order.
IssueVec issue_order(Arena *arena, const Timeline *timeline);
