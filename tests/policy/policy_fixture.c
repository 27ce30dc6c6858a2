#include "policy/policy_fixture.h"

#include "base/files.h"

Status load_policy(Arena *arena, const char *scenario_path, const char *use, const char *settings, int64_t seed,
                   Policy **policy, Error *error) {
    static const char *const RESERVED[] = {"use", "budget", "decision_cost", NULL};
    cJSON *json = NULL;
    TRY(json_parse(arena, scenario_path, double_quoted(arena, settings), strlen(settings), &json, error));
    Place root = place_root(scenario_path);
    Place policies = place_key(&root, "policies");
    Place memory = place_key(&policies, "memory");
    Place use_place = place_key(&memory, "use");
    PolicyRequest request = {.kind = "memory",
                             .use = use,
                             .use_place = &use_place,
                             .settings = json,
                             .place = &memory,
                             .reserved = RESERVED,
                             .shipped_folder = "policies",
                             .seed = seed};
    return policy_load(arena, &request, policy, error);
}

Status load_source(Arena *arena, const char *source, const char *settings, Policy **policy, Error *error) {
    const char *path = scratch_write(arena, "mine.lua", source);
    return load_policy(arena, path_beside(arena, path, "s.json"), "mine.lua", settings, 1, policy, error);
}

const char *source_running(Arena *arena, const char *code) {
    return text_format(arena, "%s\nreturn { kind = 'memory', on_start = function() end }", code);
}

const char *printed_lines(Arena *arena, const Policy *policy) {
    TextVec lines = policy_printed(policy);
    const char *joined = "";
    for (int32_t i = 0; i < lines.count; i++)
        joined = text_format(arena, "%s%s%s", joined, i > 0 ? "|" : "", lines.items[i]);
    return joined;
}
