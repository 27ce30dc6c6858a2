#include "run/run.h"

#include "cli/cli.h"

static Status run(Arena *arena, const Arguments *arguments, Error *error) {
    Scenario *scenario = NULL;
    TRY(scenario_load(arena, &(ScenarioSource){arguments->files, arguments->cluster, arguments->settings}, &scenario,
                      error));
    Result result;
    RunOptions options = {installation_policies(arena), arguments->output, arguments->timeline};
    TRY(run_scenario(arena, scenario, &options, &result, error));
    if (arguments->json)
        print_json(arena, summary_json(arena, &result));
    else
        print_text(summary_text(arena, &result));
    return result.status;
}

const Command RUN_COMMAND = {
    .name = "run",
    .purpose = "simulates a scenario, or replays traces on the hardware that they were recorded on",
    .usage = "SCENARIO.json | TRACE... [--cluster FILE] [--set KEY=VALUE]... [-o RESULT.h5] [--timeline FILE]",
    .flags = "  --cluster FILE       run on this cluster instead\n"
             "  --set KEY=VALUE      change a scenario's key, as in cluster.nodes.0.gpu.speed=2; null removes it\n"
             "  -o, --output FILE    write the result as HDF5\n"
             "  --timeline FILE      write every task as JSON for ui.perfetto.dev\n",
    .letters = "csot",
    .takes_files = true,
    .run = run,
};
