// Max-min fair sharing of links among fluid activities. Only the connected part that changed is solved again.
#pragma once

#include "cost/traffic.h"

typedef struct {
    const Traffic *traffic;
    double rate_limit; // bytes a second; finite if the traffic has no links
    double rate;       // as last solved
    void *owner;
    // The solver's own:
    double next_rate, limit;
    uint64_t visit;
} Flow;

typedef struct Network Network;

// Called while `flow->rate` is still the old one.
typedef void RateChange(void *context, Flow *flow, double rate);

Network *network_new(Arena *arena, const Cluster *cluster);
// The flow stays where it is until it is removed, which may be only after a solve. Its rate is 0 until then.
void network_add(Network *network, Flow *flow);
void network_remove(Network *network, Flow *flow);
// What a single transfer may take of the link changes in proportion.
void network_set_bandwidth(Network *network, int32_t link, double bandwidth);
void network_solve(Network *network, RateChange *on_change, void *context);
