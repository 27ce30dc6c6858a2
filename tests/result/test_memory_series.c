#include "base/random.h"
#include "result/memory_series.h"
#include "support/support.h"

static MemorySeries series_new(Arena *arena, int32_t capacity) {
    return (MemorySeries){.points = ARENA_NEW(arena, MemoryPoint, capacity), .capacity = capacity};
}

static void assert_points(const MemorySeries *series, const MemoryPoint *expected, int32_t count) {
    assert_int_equal(series->count, count);
    assert_memory_equal(series->points, expected, (size_t)count * sizeof *expected);
}

TEST(keeps_every_instant_while_there_is_room) {
    MemorySeries series = series_new(arena, 3);
    memory_series_add(&series, 0, 10);
    memory_series_add(&series, 1, 30);
    memory_series_add(&series, 2, 30);
    memory_series_add(&series, 1000000000000, 20);
    const MemoryPoint expected[] = {{0, 10, 0, 10}, {1, 30, 1, 30}, {1000000000000, 20, 1000000000000, 20}};
    assert_points(&series, expected, LENGTH(expected));
    assert_int_equal(series.bin_shift, 0);
}

TEST(keeps_a_peak_that_lasts_no_time) {
    MemorySeries series = series_new(arena, 2);
    memory_series_add(&series, 5, 10);
    memory_series_add(&series, 5, 90);
    memory_series_add(&series, 5, 10);
    assert_points(&series, &(MemoryPoint){5, 10, 5, 90}, 1);
}

// Bins of 2 ns still hold 0, 2 and 5 apart; bins of 4 ns join the first two.
TEST(widens_bins_no_more_than_it_must) {
    MemorySeries series = series_new(arena, 3);
    memory_series_add(&series, 0, 70);
    memory_series_add(&series, 2, 10);
    memory_series_add(&series, 5, 40);
    memory_series_add(&series, 9, 20);
    const MemoryPoint expected[] = {{2, 10, 0, 70}, {5, 40, 5, 40}, {9, 20, 9, 20}};
    assert_points(&series, expected, LENGTH(expected));
    assert_int_equal(series.bin_shift, 2);
}

TEST(reaches_the_end_of_time) {
    MemorySeries series = series_new(arena, 2);
    memory_series_add(&series, 0, 1);
    memory_series_add(&series, INT64_MAX / 2, 3);
    memory_series_add(&series, INT64_MAX, 2);
    const MemoryPoint expected[] = {{INT64_MAX / 2, 3, INT64_MAX / 2, 3}, {INT64_MAX, 2, INT64_MAX, 2}};
    assert_points(&series, expected, LENGTH(expected));
}

TEST(agrees_with_binning_the_whole_history) {
    enum { CHANGES = 20000, CAPACITY = 64 };
    MemorySeries series = series_new(arena, CAPACITY);
    int64_t *times_ns = ARENA_NEW(arena, int64_t, CHANGES);
    int64_t *bytes = ARENA_NEW(arena, int64_t, CHANGES);
    for (int32_t i = 0; i < CHANGES; i++) {
        times_ns[i] = i == 0 ? 0 : times_ns[i - 1] + (int64_t)(random_uniform((RandomKey){.seed = 1, .item = i}) * 50);
        bytes[i] = 2 * (int64_t)(random_uniform((RandomKey){.seed = 2, .item = i}) * 1000) + i % 2;
        memory_series_add(&series, times_ns[i], bytes[i]);
    }
    int64_t width_ns = (int64_t)(UINT64_C(1) << series.bin_shift);
    MemoryPoint expected[CAPACITY] = {{0}};
    assert_in_range(times_ns[CHANGES - 1] / width_ns, CAPACITY / 2, CAPACITY - 1);
    for (int32_t i = 0; i < CHANGES; i++) {
        MemoryPoint *bin = &expected[times_ns[i] / width_ns];
        bin->time_ns = times_ns[i];
        bin->bytes = bytes[i];
        if (bytes[i] > bin->peak_bytes) {
            bin->peak_time_ns = times_ns[i];
            bin->peak_bytes = bytes[i];
        }
    }
    assert_points(&series, expected, (int32_t)(times_ns[CHANGES - 1] / width_ns) + 1);
}

int main(void) {
    return RUN_TESTS(cmocka_unit_test(keeps_every_instant_while_there_is_room),
                     cmocka_unit_test(keeps_a_peak_that_lasts_no_time),
                     cmocka_unit_test(widens_bins_no_more_than_it_must), cmocka_unit_test(reaches_the_end_of_time),
                     cmocka_unit_test(agrees_with_binning_the_whole_history));
}
