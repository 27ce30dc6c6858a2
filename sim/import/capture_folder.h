// The folder in which the processes of a captured command leave their files, each under the name HOST.PID:
//   .graph       a PyTorch process's trace in JSON form, with its profile beside it
//   .status      how far such a process came
//   .cupti.json  the records of any other CUDA process
#pragma once

#include "trace/trace.h"

typedef struct {
    const char *path;
    TextVec graphs, records;
    int32_t processes;   // that imported PyTorch
    int32_t complete;    // of those, how many recorded all that was wanted
    int32_t most_steps;  // that one of them saw, counted up to the end of the warm-up
    const char *failure; // the first that one of them reported, or NULL
} CaptureFolder;

// Beside `output`, which other nodes are likely to reach. It goes with the arena, and all that is in it.
Status capture_folder_new(Arena *arena, const char *output, CaptureFolder *folder, Error *error);
Status capture_folder_survey(Arena *arena, CaptureFolder *folder, Error *error);
// Adds a rank for each graph; or with no graphs, for each process that did GPU work. There may be none.
Status capture_folder_import(Arena *arena, const CaptureFolder *folder, int32_t batch, Trace *trace, Error *error);
