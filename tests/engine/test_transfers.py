"""Collectives, sends and host copies through the whole engine. At 1 GB/s, a megabyte takes a millisecond."""

import pytest

LINK = {"bandwidth": "1GB/s"}


@pytest.fixture
def send(op):
    return lambda peer, size="10MB", **keys: op("send", collective="send", peer=peer, bytes=size, **keys)


@pytest.fixture
def receive(op):
    return lambda peer, **keys: op("receive", collective="receive", peer=peer, **keys)


def ranks(*programs):
    return {"ranks": [{"ops": ops} for ops in programs]}


@pytest.mark.parametrize(
    ("collective", "expected"),
    [
        ("all_reduce", 6 * (0.2 + 2)),  # 2 (n - 1) rounds of two 0.1 ms links and a quarter of 8 MB
        ("all_gather", 3 * (0.2 + 2)),
        ("reduce_scatter", 3 * (0.2 + 2)),
        ("broadcast", 3 * 0.2 + 8),  # pipelined along a chain
        ("reduce", 3 * 0.2 + 8),
        ("all_to_all", 0.2 + 6),  # a quarter to each of three others, all at once
    ],
)
def test_collectives_on_four_gpus(simulate, op, collective, expected):
    node = {"gpus": 4, "link": {**LINK, "latency": "0.1ms"}}
    assert simulate([op("c", collective=collective, bytes="8MB")], node=node).steps == [pytest.approx(expected)]


@pytest.mark.parametrize(
    ("algorithm", "size", "expected"),
    [
        ("ring", "8MB", 14 * 2 + 14),  # 14 rounds over two 1 ms NICs; 2 (7/8) 8 MB
        ("tree", "8MB", 6 * 2 + 16),  # 3 levels up and down; a NIC carries 3/2 of it in one tree and 1/2 in the other
        ("auto", "8MB", 28),
        ("auto", "800MB", 28 + 1400),  # the tree would take 12 + 1600
    ],
)
def test_ring_tree_and_auto_on_eight_nodes(simulate, op, algorithm, size, expected):
    node = {"count": 8, "nic": {**LINK, "latency": "1ms"}}
    answer = simulate([op("c", collective="all_reduce", bytes=size)], node=node, parallel={"collective": algorithm})
    assert answer.steps == [expected]


def test_a_collective_starts_when_its_last_rank_arrives(simulate, op):
    reduce = op("c", 3, collective="all_reduce")
    answer = simulate(ranks([op("a", 1), reduce], [op("a", 5), reduce]))
    assert answer.parts(0) == {"compute": 1, "peers": 4, "communication": 3}


def test_a_written_time_holds_without_links_and_scales_with_the_ranks(simulate, op):
    # 2 (3/4) over 2 (1/2) of 4 ms.
    reduce = [op("c", 4, collective="all_reduce", bytes="1MB")]
    assert simulate(ranks(reduce, reduce), node={"gpus": 2, "gpu": {"speed": 8}}).steps == [4]
    assert simulate(ranks(reduce, reduce), node={"gpus": 4}).steps == [6]
    assert simulate(ranks(reduce, reduce), node={"gpus": 2, "link": LINK}).steps == [1]


def test_a_collective_that_costs_nothing_is_noted(simulate, op):
    ops = [op("a", 1), op("c", collective="all_reduce", bytes="1GB")]
    assert "take none" in simulate(ops, node={"gpus": 2}).notes
    assert "take no time" in simulate(ops, node={"gpus": 2, "nic": LINK}).notes


def test_subgroups_use_only_their_own_links(simulate, op):
    left, right = ([op("c", collective="all_reduce", bytes="4MB", group=name, group_size=2)] for name in "lr")
    answer = simulate(
        ranks(left, left, right, right), node={"count": 2, "gpus": 2, "link": LINK, "nic": {"bandwidth": 1}}
    )
    assert answer.steps == [4]


def test_a_subgroup_whose_members_are_unknown_keeps_its_time(simulate, op):
    # One rank stands in for all four. A ring of four would take 6.
    trace = {"world_size": 4, "ops": [op("c", 3, collective="all_reduce", bytes="4MB", group="pair", group_size=2)]}
    answer = simulate(trace, node={"gpus": 4, "link": LINK})
    assert answer.steps == [3]
    assert "keep their recorded times" in answer.notes


def test_a_send_meets_its_receive(simulate, op, send, receive):
    # From 5: link, NIC, NIC, link make 0.1 + 0.2 + 0.2 + 0.1, and 10 MB cross the NIC.
    node = {"count": 2, "link": {"bandwidth": "9GB/s", "latency": "0.1ms"}, "nic": {**LINK, "latency": "0.2ms"}}
    answer = simulate(ranks([op("a", 2), send(1)], [op("a", 5), receive(0), op("b", 1)]), node=node)
    assert answer.spans("send") == [(2, 15.6)]
    assert answer.spans("b", 1) == [(15.6, 16.6)]


def test_a_send_in_a_larger_group_follows_the_links(simulate, op, send, receive):
    trace = ranks([send(1, group_size=3)], [receive(0, group_size=3)], [op("idle")])
    assert simulate(trace, node={"gpus": 3, "link": LINK}).steps == [10]


def test_links_are_full_duplex_and_shared_in_one_direction(simulate, op, send, receive):
    node = {"gpus": 3, "link": LINK}
    swap = ranks([send(1, stream=1), receive(1)], [send(0, stream=1), receive(0)], [op("idle")])
    assert simulate(swap, node=node).steps == [10]
    # Alone for 4; both at half the rate until the first's other 6 MB are in at 16; the second's last 4 MB alone.
    gather = simulate(ranks([receive(1, stream=1), receive(2)], [send(0)], [op("a", 4), send(0)]), node=node)
    assert (gather.spans("send", 1), gather.spans("send", 2)) == ([(0, 16)], [(4, 20)])


def test_a_ring_uses_every_nic_and_a_send_one(simulate, op, send, receive):
    node = {"count": 2, "nic": {**LINK, "count": 4}}
    assert simulate([op("c", collective="all_reduce", bytes="10MB")], node=node).steps == [2.5]
    assert simulate(ranks([send(1)], [receive(0)]), node=node).steps == [10]
    halved = [{"link": "nic", "node": 0, "slowdown": 2}]
    assert simulate(ranks([send(1)], [receive(0)]), node=node, degraded_links=halved).steps == [20]


def test_an_oversubscribed_rack(simulate, op):
    # Each rack's link has 2 GB/s / 4. Its two nodes send 2 MB to each of the two beyond it: 8 MB.
    cluster = {"nodes": [{"count": 4, "nic": LINK}], "racks": {"nodes": 2, "oversubscription": 4}}
    assert simulate([op("c", collective="all_to_all", bytes="8MB")], cluster=cluster).steps == [16]


def test_a_copy_takes_its_written_time_on_a_free_link(simulate, op):
    copy = [op("copy", 7, kind="copy_in", bytes="3MB")]
    assert simulate(copy, node={"gpu": {"speed": 2}}).parts() == {"communication": 7}
    assert simulate(copy, node={"host_link": {**LINK, "latency": "1ms"}}).steps == [4]


def test_a_pageable_copy_goes_no_faster_than_it_was_recorded(simulate, op):
    copy = [op("copy", 7, kind="copy_in", bytes="3MB", pageable=True)]
    assert simulate(copy, node={"host_link": LINK}).steps == [7]
    assert simulate(copy, node={"host_link": {"bandwidth": "0.1GB/s"}}).steps == [30]


def test_a_group_shares_its_host_link(simulate, op):
    # Two copies of 6 MB in each direction, through the pair's 1.5 GB/s.
    ops = [op("out", kind="copy_out", bytes="6MB", stream=1), op("in", kind="copy_in", bytes="6MB")]
    node = {"gpus": 4, "host_link": LINK, "group": {"gpus": 2, "host_link": {"bandwidth": "1.5GB/s"}}}
    assert simulate(ops, node=node).steps == [8]


def test_without_nvlink_copies_and_collectives_share_a_link(simulate, op):
    ops = [op("copy", kind="copy_out", bytes="4MB", stream=1), op("c", collective="all_reduce", bytes="10MB")]
    assert simulate(ops, node={"gpus": 2, "link": LINK, "host_link": LINK}).steps == [10]
    shared = simulate(ops, node={"gpus": 2, "link": LINK, "pcie_only": True})
    assert (shared.spans("copy"), shared.spans("c")) == ([(0, 8)], [(0, 14)])


def test_computation_slows_while_a_collective_runs(simulate, op):
    # 6 ms beside the collective do 4 of the 10.
    node = {"gpus": 2, "link": LINK, "gpu": {"overlap_slowdown": 1.5}}
    reduce = op("c", collective="all_reduce", bytes="6MB", stream=1)
    assert simulate([reduce, op("a", 10)], node=node).steps == [12]
    # Recorded like that, it is not slowed twice, and is faster alone.
    assert simulate([reduce, op("a", 12, overlap="6ms")], node=node).steps == [12]
    assert simulate([op("a", 12, overlap="6ms")], node=node).steps == [10]


def test_a_deadlock_names_who_waits(simulate, op, send, receive):
    trace = ranks([op("a", 2), send(1), receive(1)], [send(0), receive(0)])
    turning = [{"kind": "rotating", "every": "1s", "slowdown": 1}]
    message = simulate(trace, status=1, stragglers=turning).message
    assert "deadlock at 2 ms" in message
    assert "device 0, compute: send waits for 1 of its 2 ranks" in message
    assert "device 1, compute: send waits for 1 of its 2 ranks" in message


def test_a_long_deadlock_report_is_cut(simulate, send, receive):
    circle = ranks(*([send((rank + 1) % 11), receive((rank - 1) % 11)] for rank in range(11)))
    assert simulate(circle, status=1).message.endswith("and 3 more")
