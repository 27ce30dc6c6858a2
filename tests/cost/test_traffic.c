// The bandwidths are in GB/s, so that a link of 1 moves a byte in a nanosecond.
#include "cluster/cluster_fixture.h"
#include "cost/traffic.h"

// Of all the cluster's devices, in order.
static double time_ns(Arena *arena, const char *text, CollectiveKind kind, Algorithm algorithm, double bytes) {
    Error *error = &(Error){0};
    Cluster cluster;
    ASSERT_OK(cluster_from_text(arena, text, &cluster, error));
    IntVec members = {0};
    for (int32_t i = 0; i < cluster.devices.count; i++)
        VEC_PUSH(arena, members, i);
    return traffic_alone_ns(&cluster, traffic_of_collective(arena, &cluster, kind, algorithm, members), bytes);
}

#define ASSERT_TIME(text, kind, algorithm, bytes, expected)                                                            \
    ASSERT_NEAR(time_ns(arena, text, COLLECTIVE_##kind, ALGORITHM_##algorithm, bytes), expected, 1e-6)

TEST(a_ring_goes_at_the_pace_of_its_slowest_hop) {
    // It crosses each NIC once each way: 14 rounds of 1 + 10 + 10 + 1 ns and 100 bytes at 2 x 1.
    ASSERT_TIME("{'nodes': [{'count': 2, 'gpus': 4, 'link': {'bandwidth': '50GB/s', 'latency': '1ns'}, "
                "'nic': {'bandwidth': '1GB/s', 'count': 2, 'latency': '10ns'}}]}",
                ALL_REDUCE, RING, 800, 14 * (22 + 50));
    // NVLink pairs help a ring of four no more than the links between them allow.
    ASSERT_TIME("{'nodes': [{'gpus': 4, 'link': {'bandwidth': '50GB/s'}, 'group': {'gpus': 2, 'link': {'bandwidth': "
                "'2GB/s'}}}]}",
                ALL_REDUCE, RING, 800, 6 * 100);
}

TEST(one_rank_exchanges_nothing) {
    ASSERT_TIME("{'nodes': [{'link': {'bandwidth': 1, 'latency': 1}}]}", ALL_REDUCE, RING, 800, 0);
}

TEST(a_tree_is_a_chain_in_each_node_and_two_trees_between_them) {
    // Three hops of 2 ns up and down; the middle GPUs send everything both ways.
    ASSERT_TIME("{'nodes': [{'gpus': 4, 'link': {'bandwidth': '1GB/s', 'latency': '1ns'}}]}", ALL_REDUCE, TREE, 800,
                12 + 1600);
    // One hop of 2 ns and one of 22, up and down; each tree takes half through the NICs.
    ASSERT_TIME("{'nodes': [{'count': 2, 'gpus': 2, 'link': {'latency': '1ns'}, 'nic': {'bandwidth': '1GB/s', "
                "'latency': '10ns'}}]}",
                ALL_REDUCE, TREE, 800, 48 + 800);
    // 1,023 nodes make nine levels below the root.
    ASSERT_TIME("{'nodes': [{'count': 1023, 'nic': {'bandwidth': '1GB/s', 'latency': '10ns'}}]}", ALL_REDUCE, TREE, 800,
                9 * 40 + 1600);
}

TEST(all_to_all_loads_a_nic_with_every_pair_that_crosses_it) {
    // 4 x 4 pairs of 100 bytes.
    ASSERT_TIME("{'nodes': [{'count': 2, 'gpus': 4, 'nic': {'bandwidth': '1GB/s'}}]}", ALL_TO_ALL, RING, 800, 1600);
}

TEST(all_to_all_waits_for_its_longest_route) {
    ASSERT_TIME("{'nodes': [{'nic': {'latency': '1ns'}}, {'count': 2, 'nic': {'latency': '10ns'}}]}", ALL_TO_ALL, RING,
                800, 20);
}

TEST(a_send_uses_one_nic_but_all_of_a_gpus_links) {
    ASSERT_TIME("{'nodes': [{'count': 2, 'nic': {'bandwidth': '1GB/s', 'count': 8}}]}", SEND, RING, 800, 800);
    ASSERT_TIME("{'nodes': [{'gpus': 2, 'link': {'bandwidth': '1GB/s', 'count': 8}}]}", SEND, RING, 800, 100);
}

int main(void) {
    return RUN_TESTS(cmocka_unit_test(a_ring_goes_at_the_pace_of_its_slowest_hop),
                     cmocka_unit_test(one_rank_exchanges_nothing),
                     cmocka_unit_test(a_tree_is_a_chain_in_each_node_and_two_trees_between_them),
                     cmocka_unit_test(all_to_all_loads_a_nic_with_every_pair_that_crosses_it),
                     cmocka_unit_test(all_to_all_waits_for_its_longest_route),
                     cmocka_unit_test(a_send_uses_one_nic_but_all_of_a_gpus_links));
}
