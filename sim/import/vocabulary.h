// What PyTorch, CUDA, HIP and NCCL mean by their names.
#pragma once

#include "base/json.h"
#include "trace/trace.h"

#define ACCUMULATE_GRAD "torch::autograd::AccumulateGrad"

typedef enum { ROLE_NONE, ROLE_SPAN, ROLE_CALL, ROLE_KERNEL, ROLE_COPY, ROLE_MEMSET, ROLE_SYNC } Role;

// What an event with a duration is to the importer.
Role event_role(const char *category, const char *name);

// Such as "aten::add", as against autograd's nodes, annotations and other things that only enclose operators.
bool name_is_operator(const char *name, bool is_annotation);
bool name_is_backward(const char *name);
bool name_is_collective_kernel(const char *name);

// A launch is known by its device work, so this gives ACTIVITY_WORK for one.
ActivityKind call_kind(const char *name);
// Whether the call that launched this copy waits for it.
bool copy_blocks(const char *call_name, const char *copy_name);
// Of a device activity that is a copy.
ActivityKind copy_kind(const char *name);
// From any text that names one: a kernel, an annotation, an argument.
CollectiveKind collective_kind(const char *text);

// A member that is a whole number, also if it is in quotes; or `otherwise`.
int64_t integer_member(const cJSON *object, const char *key, int64_t otherwise);

// 0 if the type is not known.
int32_t dtype_bytes(const char *name);
// Of input `index`, in the JSON text of an operator's input shapes. Both are 0 if it is no tensor or has no dimensions.
typedef struct {
    double elements, leading;
    int32_t dimensions;
} Shape;

Shape shape_of_input(Arena *arena, const char *shapes, int32_t index);

// What the profiler's arguments say of a collective. Returns false if they say nothing.
bool transfer_from_arguments(Names *names, const cJSON *arguments, Transfer *transfer);
