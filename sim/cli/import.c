#include "import/import.h"

#include "base/fields.h"
#include "cli/cli.h"
#include "trace/trace_file.h"

static Status read_batch(Arena *arena, const char *text, int32_t *batch, Error *error) {
    Place place = place_root("--batch");
    double value = 0;
    TRY(field_read_number(&(Field){.type = FIELD_INT32, .low = 1}, json_own(arena, cJSON_CreateString(text)), &place,
                          &value, error));
    *batch = (int32_t)value;
    return STATUS_OK;
}

static Status run(Arena *arena, const Arguments *arguments, Error *error) {
    if (!arguments->output)
        return FAIL(error, STATUS_BAD_INPUT, "dryepoch import: name the trace to write, as in -o trace.h5");
    int32_t batch = 0;
    if (arguments->batch)
        TRY(read_batch(arena, arguments->batch, &batch, error));
    TRY(output_check(arena, arguments->output, arguments->files.items, arguments->files.count, error));
    Trace *trace = trace_new(arena);
    TRY(import_files(arena, arguments->files, batch, trace, error));
    Output *output = NULL;
    TRY(output_open(arena, arguments->output, &output, error));
    TRY((path_has_extension(arguments->output, ".json") ? trace_write_json : trace_write_hdf5)(arena, trace, output,
                                                                                               error));
    TRY(output_commit(output, error));
    info_print(arena, trace, arguments->json);
    return STATUS_OK;
}

const Command IMPORT_COMMAND = {
    .name = "import",
    .purpose = "turns PyTorch profiler files and their execution traces into one trace",
    .usage = "FILE... -o TRACE.h5 [--batch N]",
    .flags = "  -o, --output FILE    the trace to write: HDF5, or JSON if the name ends in .json\n"
             "  --batch N            the samples in each rank's recorded step, if the guess is wrong\n",
    .letters = "ob",
    .takes_files = true,
    .run = run,
};
