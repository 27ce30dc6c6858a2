// A trace's two file forms, which can say the same things: HDF5, and JSON for people and scripts.
// The readers add the file's ranks to `trace`; the caller runs trace_check_ranks once all files are in.
#pragma once

#include "base/files.h"
#include "base/json.h"
#include "trace/trace.h"

Status trace_read_json(Arena *arena, const cJSON *json, const Place *place, Trace *trace, Error *error);
Status trace_write_json(Arena *arena, const Trace *trace, Output *output, Error *error);

Status trace_read_hdf5(Arena *arena, const char *path, Trace *trace, Error *error);
Status trace_write_hdf5(Arena *arena, const Trace *trace, Output *output, Error *error);
