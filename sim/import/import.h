// Any files that describe a job's work → one trace: our own two forms, and PyTorch's profiles and execution traces.
#pragma once

#include "trace/trace.h"

// By content, whatever the file's name.
typedef enum { FILE_HDF5, FILE_TRACE_JSON, FILE_PROFILE, FILE_EXECUTION_TRACE, FILE_OTHER_JSON } FileKind;

typedef struct {
    FileKind kind;
    int64_t pid; // an execution trace's process, or NONE
} FileIdentity;

Status import_identify(Arena *arena, const char *path, FileIdentity *identity, Error *error);

// Adds the files' ranks to `trace`, each profile joined with its execution trace, and checks that they are one job's.
// `batch` is the samples in a profile's microbatch, or 0 to guess.
Status import_files(Arena *arena, TextVec paths, int32_t batch, Trace *trace, Error *error);
