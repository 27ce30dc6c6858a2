#include "scenario/scenario.h"

// The links are left out, so that collectives keep their recorded times.
cJSON *recorded_cluster_json(Arena *arena, const Trace *trace) {
    cJSON *cluster = json_own(arena, cJSON_CreateObject());
    cJSON *nodes = json_add(arena, cluster, "nodes", cJSON_CreateArray());
    const Rank *ranks = trace->ranks.items;
    for (int32_t first = 0, end = 0; first < trace->ranks.count; first = end) {
        while (end < trace->ranks.count && ranks[end].device == ranks[first].device &&
               ranks[end].device_memory_bytes == ranks[first].device_memory_bytes)
            end++;
        cJSON *node = json_add(arena, nodes, NULL, cJSON_CreateObject());
        json_add_number(arena, node, "gpus", end - first);
        cJSON *gpu = json_add(arena, node, "gpu", cJSON_CreateObject());
        if (ranks[first].device != 0)
            json_add_text(arena, gpu, "name", names_text(trace->names, ranks[first].device));
        if (ranks[first].device_memory_bytes > 0)
            json_add_number(arena, gpu, "memory", (double)ranks[first].device_memory_bytes);
    }
    return cluster;
}
