// Trace + plan → the programs that the engine runs.
#pragma once

#include "base/text.h"
#include "lower/program.h"
#include "plan/plan.h"

// The job lives in `arena`, and borrows from the trace and the cluster.
Status lower(Arena *arena, const Trace *trace, const Plan *plan, const Cluster *cluster, Job *job, TextVec *notes,
             Error *error);
