#include "import/import.h"

#include "cli/cli.h"
#include "trace/trace_file.h"

Status save_trace(Arena *arena, const Trace *trace, const char *path, Error *error) {
    Output *output = NULL;
    TRY(output_open(arena, path, &output, error));
    TRY((path_has_extension(path, ".json") ? trace_write_json : trace_write_hdf5)(arena, trace, output, error));
    return output_commit(output, error);
}

static Status run(Arena *arena, const Arguments *arguments, Error *error) {
    if (!arguments->output)
        return FAIL(error, STATUS_BAD_INPUT, "dryepoch import: name the trace to write, as in -o trace.h5");
    int32_t batch = 0;
    TRY(arguments_count(arena, "--batch", arguments->batch, &batch, error));
    TRY(output_check(arena, arguments->output, arguments->files.items, arguments->files.count, error));
    Trace *trace = trace_new(arena);
    TRY(import_files(arena, arguments->files, batch, trace, error));
    TRY(save_trace(arena, trace, arguments->output, error));
    info_print(arena, trace, 0, NULL, arguments->json);
    return STATUS_OK;
}

const Command IMPORT_COMMAND = {
    .name = "import",
    .purpose = "makes one trace of profiler files and their execution traces, or of captures at two batches",
    .usage = "FILE... -o TRACE.h5 [--batch N]",
    .flags = "  -o, --output FILE    the trace to write: HDF5, or JSON if the name ends in .json\n"
             "  --batch N            the samples in each rank's recorded step, if the guess is wrong\n",
    .letters = "ob",
    .takes_files = true,
    .run = run,
};
