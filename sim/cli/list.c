#include "cli/cli.h"
#include "policy/policy.h"

static Status run(Arena *arena, const Arguments *arguments, Error *error) {
    static const char *const NO_KEYS[] = {NULL};
    const char *folder = installation_policies(arena);
    TextVec names = policy_shipped_names(arena, folder, "memory");
    if (names.count == 0)
        return FAIL(error, STATUS_FAILED,
                    "there is no policies/ in a folder above the program; run it from its checkout");
    cJSON *json = json_own(arena, cJSON_CreateObject());
    json_add_text(arena, json, "status", "ok");
    json_add_text(arena, json, "message", "");
    cJSON *policies = json_add(arena, json, "policies", cJSON_CreateArray());
    Prose prose = {.arena = arena};
    prose_add(&prose, "Memory policies\n");
    for (int32_t i = 0; i < names.count; i++) {
        Place place = place_root(folder);
        PolicyRequest request = {"memory", names.items[i], &place, json_own(arena, cJSON_CreateObject()),
                                 &place,   NO_KEYS,        folder, 0};
        Policy *policy = NULL;
        TRY(policy_load(arena, &request, &policy, error));
        cJSON *entry = json_add(arena, policies, NULL, cJSON_CreateObject());
        json_add_text(arena, entry, "kind", request.kind);
        json_add_text(arena, entry, "name", names.items[i]);
        json_add_text(arena, entry, "help", policy_help(policy));
        json_add(arena, entry, "clairvoyant", cJSON_CreateBool(policy_is_clairvoyant(policy)));
        json_add(arena, entry, "parameters", cJSON_Duplicate(policy_parameters(policy), true));
        prose_add(&prose, "  %-12s%s%s\n", names.items[i], policy_help(policy),
                  policy_is_clairvoyant(policy) ? " (clairvoyant)" : "");
    }
    if (arguments->json)
        print_json(arena, json);
    else
        print_text(prose_text(&prose));
    return STATUS_OK;
}

const Command LIST_COMMAND = {
    .name = "list",
    .purpose = "shows the policies on offer",
    .usage = "",
    .flags = "",
    .letters = "",
    .run = run,
};
