// Clusters for tests, from JSON that is written with single quotes.
#pragma once

#include "cluster/cluster.h"
#include "support/support.h"

static inline Status cluster_from_text(Arena *arena, const char *text, Cluster *cluster, Error *error) {
    cJSON *json = NULL;
    ClusterSpec spec;
    Place place = place_root("cluster.json");
    TRY(json_parse(arena, place.file, double_quoted(arena, text), strlen(text), &json, error));
    TRY(fields_read(&(FieldReader){.arena = arena}, &CLUSTER_SCHEMA, json, &place, &spec, error));
    return cluster_build(arena, &spec, &place, cluster, error);
}
