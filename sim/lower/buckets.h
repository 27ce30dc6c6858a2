// DistributedDataParallel's gradient buckets: whole gradients, packed in the order in which they become ready.
#pragma once

#include "lower/lowering.h"

typedef struct {
    int32_t first_op, before_op; // its gradients become ready from the first of these operators up to the second
    int32_t layer;
    int64_t bytes;
    int32_t collective;
    IntVec gradients;
} Bucket;

typedef VEC(Bucket) BucketVec;

bool buckets_op_changes_gradient(const Graph *graph, int32_t op);
// The buckets of the operators from `first_op` up to `end_op`, which are one step.
BucketVec buckets_pack(const Lowering *lowering, const Graph *graph, const Program *program, int32_t first_op,
                       int32_t end_op);
// Gives them their collectives: new ones for the first rank, and the first rank's for the others. `*taken` counts the
// rank's buckets so far.
Status buckets_connect(Lowering *lowering, int32_t rank, BucketVec buckets, int32_t *taken, Error *error);
Status buckets_check_complete(const Lowering *lowering, int32_t rank, int32_t taken, Error *error);
