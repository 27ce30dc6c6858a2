// The caching allocator, against hand calculation from PyTorch's rules. `scripts/accuracy allocator` has real
// addresses.
#include "engine/allocator.h"
#include "engine/dice.h"
#include "support/support.h"

#define MIB (INT64_C(1) << 20)

static int64_t reserved_mib(const Allocator *allocator) {
    return allocator_usage(allocator).reserved_bytes / MIB;
}

TEST(sizes_of_blocks_and_segments) {
    const int64_t cases[][3] = {{1, 512, 2},
                                {MIB, MIB, 2},
                                {MIB + 1, MIB + 512, 20},
                                {10 * MIB - 512, 10 * MIB - 512, 20},
                                {10 * MIB, 10 * MIB, 10},
                                {11 * MIB - 512, 11 * MIB - 512, 12},
                                {11 * MIB, 12 * MIB, 12}};
    for (int32_t i = 0; i < LENGTH(cases); i++) {
        Allocator *allocator = allocator_new(arena, false, UNLIMITED_BYTES);
        assert_int_equal(allocator_block_bytes(allocator, allocator_take(allocator, cases[i][0], 0)), cases[i][1]);
        assert_int_equal(reserved_mib(allocator), cases[i][2]);
    }
}

TEST(takes_the_smallest_block_and_then_the_lowest_address) {
    Allocator *allocator = allocator_new(arena, false, UNLIMITED_BYTES);
    allocator_add_segment(allocator, 300 * MIB, 20 * MIB, false);
    allocator_add_segment(allocator, 100 * MIB, 40 * MIB, false);
    allocator_add_segment(allocator, 200 * MIB, 20 * MIB, false);
    const int64_t addresses_mib[] = {200, 300, 100, 115};
    for (int32_t i = 0; i < LENGTH(addresses_mib); i++)
        assert_int_equal(allocator_block_address(allocator, allocator_take(allocator, 15 * MIB, 0)),
                         addresses_mib[i] * MIB);
}

TEST(merges_inside_a_segment_and_keeps_streams_apart) {
    Allocator *allocator = allocator_new(arena, false, UNLIMITED_BYTES);
    int32_t blocks[3];
    for (int32_t i = 0; i < 3; i++)
        blocks[i] = allocator_take(allocator, 6 * MIB, 0);
    allocator_give_back(allocator, blocks[0]);
    allocator_give_back(allocator, blocks[2]);
    assert_int_equal(allocator_largest_free_bytes(allocator), 8 * MIB);
    allocator_give_back(allocator, blocks[1]);
    assert_int_equal(allocator_largest_free_bytes(allocator), 20 * MIB);
    allocator_take(allocator, 6 * MIB, 1);
    assert_int_equal(reserved_mib(allocator), 40);
}

TEST(a_full_device_gives_back_whole_segments_only) {
    Allocator *allocator = allocator_new(arena, false, 60 * MIB);
    int32_t pin = allocator_take(allocator, 2 * MIB, 0);
    allocator_give_back(allocator, allocator_take(allocator, 30 * MIB, 0));
    allocator_give_back(allocator, allocator_take(allocator, 40 * MIB, 0));
    assert_int_equal(allocator_usage(allocator).retries, 1);
    assert_int_equal(allocator_take(allocator, 42 * MIB, 0), NONE);
    assert_int_equal(reserved_mib(allocator), 20);
    allocator_give_back(allocator, pin);
    assert_int_not_equal(allocator_take(allocator, 60 * MIB, 0), NONE);
}

// 30 MiB map two pages. Growing to 50 maps one more, where plain segments would hold 30 + 50.
TEST(an_expandable_segment_grows_in_place) {
    Allocator *allocator = allocator_new(arena, true, UNLIMITED_BYTES);
    allocator_give_back(allocator, allocator_take(allocator, 30 * MIB, 0));
    assert_int_equal(reserved_mib(allocator), 40);
    assert_int_equal(allocator_block_address(allocator, allocator_take(allocator, 50 * MIB, 0)), 0);
    assert_int_equal(reserved_mib(allocator), 60);
    assert_int_equal(allocator_block_bytes(allocator, allocator_take(allocator, 10 * MIB - 512, 0)), 10 * MIB - 512);
}

// The 5 MiB at the end could grow, so the hole of 30 is the better fit.
TEST(a_block_that_could_grow_is_left_for_last) {
    Allocator *allocator = allocator_new(arena, true, UNLIMITED_BYTES);
    int32_t hole = allocator_take(allocator, 30 * MIB, 0);
    allocator_take(allocator, 5 * MIB, 0);
    allocator_give_back(allocator, hole);
    assert_int_equal(allocator_block_address(allocator, allocator_take(allocator, 4 * MIB, 0)), 0);
}

// A hole from 10 to 70 MiB has two whole pages. With them unmapped, 70 MiB fit at 75, up to the page that ends at 160.
TEST(free_pages_inside_a_segment_are_unmapped) {
    Allocator *allocator = allocator_new(arena, true, 120 * MIB);
    allocator_take(allocator, 10 * MIB, 0);
    int32_t hole = allocator_take(allocator, 60 * MIB, 0);
    allocator_take(allocator, 5 * MIB, 0);
    allocator_give_back(allocator, hole);
    int32_t large = allocator_take(allocator, 70 * MIB, 0);
    assert_int_equal(allocator_block_address(allocator, large), 75 * MIB);
    assert_int_equal(reserved_mib(allocator), 120);
    allocator_give_back(allocator, large);
    allocator_take(allocator, 80 * MIB, 0);
    assert_int_equal(allocator_take(allocator, 30 * MIB, 0), NONE);
}

static void check_apart(const Allocator *allocator, const int32_t *blocks, int32_t count, int32_t slot) {
    int64_t start = allocator_block_address(allocator, blocks[slot]);
    int64_t end = start + allocator_block_bytes(allocator, blocks[slot]);
    for (int32_t i = 0; i < count; i++) {
        int64_t other = i == slot || blocks[i] == NONE ? end : allocator_block_address(allocator, blocks[i]);
        assert_true(other >= end || other + allocator_block_bytes(allocator, blocks[i]) <= start);
    }
}

TEST(random_use_stays_within_the_device_and_leaks_nothing) {
    enum { SLOTS = 40, CAPACITY_MIB = 400 };
    for (int is_expandable = 0; is_expandable < 2; is_expandable++) {
        Allocator *allocator = allocator_new(arena, is_expandable, CAPACITY_MIB * MIB);
        int32_t *blocks = indices_new(arena, SLOTS);
        Dice dice = {7};
        for (int32_t turn = 0; turn < 20000 + SLOTS; turn++) {
            int32_t slot = turn < 20000 ? roll(&dice, 0, SLOTS - 1) : turn - 20000;
            if (blocks[slot] != NONE)
                allocator_give_back(allocator, blocks[slot]);
            bool takes = turn < 20000 && one_in(&dice, 2);
            blocks[slot] = takes ? allocator_take(allocator, roll(&dice, 1100, 40000) * INT64_C(1000), 0) : NONE;
            if (is_expandable && blocks[slot] != NONE)
                check_apart(allocator, blocks, SLOTS, slot);
            assert_in_range(reserved_mib(allocator), 0, CAPACITY_MIB);
        }
        assert_true(allocator_usage(allocator).retries > 10);
        assert_int_not_equal(allocator_take(allocator, CAPACITY_MIB * MIB, 1), NONE);
    }
}

int main(void) {
    return RUN_TESTS(cmocka_unit_test(sizes_of_blocks_and_segments),
                     cmocka_unit_test(takes_the_smallest_block_and_then_the_lowest_address),
                     cmocka_unit_test(merges_inside_a_segment_and_keeps_streams_apart),
                     cmocka_unit_test(a_full_device_gives_back_whole_segments_only),
                     cmocka_unit_test(an_expandable_segment_grows_in_place),
                     cmocka_unit_test(a_block_that_could_grow_is_left_for_last),
                     cmocka_unit_test(free_pages_inside_a_segment_are_unmapped),
                     cmocka_unit_test(random_use_stays_within_the_device_and_leaks_nothing));
}
