#include "result/link_series.h"
#include "support/support.h"

static void assert_stretches(const LinkSeries *series, int32_t link, const Stretch *expected, int32_t count) {
    Stretch stretch = {0};
    double total = 0;
    for (int32_t i = 0; i < count; i++) {
        assert_true(link_series_next(series, link, &stretch));
        assert_int_equal(stretch.start_ns, expected[i].start_ns);
        assert_int_equal(stretch.end_ns, expected[i].end_ns);
        ASSERT_NEAR(stretch.bytes, expected[i].bytes, 1e-9);
        total += expected[i].bytes;
    }
    assert_false(link_series_next(series, link, &stretch));
    ASSERT_NEAR(series->totals[link], total, 1e-9);
}

TEST(an_idle_link_has_no_stretches) {
    LinkSeries series = link_series_new(arena, 2, 8);
    assert_stretches(&series, 0, NULL, 0);
    link_series_add(&series, 1, 0, 5, 50);
    assert_stretches(&series, 0, NULL, 0);
    assert_stretches(&series, 1, &(Stretch){0, 5, 50}, 1);
}

// Intervals come in order of their ends, so the one that started first comes second.
TEST(overlapping_traffic_adds_up) {
    LinkSeries series = link_series_new(arena, 1, 16);
    link_series_add(&series, 0, 4, 6, 40);
    link_series_add(&series, 0, 2, 8, 60);
    link_series_add(&series, 0, 10, 13, 3);
    const Stretch expected[] = {{2, 4, 20}, {4, 6, 60}, {6, 8, 20}, {10, 13, 3}};
    assert_stretches(&series, 0, expected, LENGTH(expected));
}

// Four bins reach 30 ns when they are 8 ns wide. The last is 6 ns long, and runs at the rate of the one before.
TEST(wider_bins_keep_every_links_bytes) {
    LinkSeries series = link_series_new(arena, 2, 4);
    link_series_add(&series, 0, 1, 4, 9);
    link_series_add(&series, 0, 6, 12, 12);
    link_series_add(&series, 1, 14, 30, 160);
    assert_int_equal(series.bin_shift, 3);
    const Stretch first[] = {{0, 8, 9 + 4}, {8, 16, 8}};
    const Stretch second[] = {{8, 16, 20}, {16, 30, 140}};
    assert_stretches(&series, 0, first, LENGTH(first));
    assert_stretches(&series, 1, second, LENGTH(second));
}

TEST(an_odd_number_of_bins_widens_too) {
    LinkSeries series = link_series_new(arena, 1, 3);
    link_series_add(&series, 0, 2, 3, 7);
    link_series_add(&series, 0, 5, 6, 1);
    const Stretch expected[] = {{2, 4, 7}, {4, 6, 1}};
    assert_stretches(&series, 0, expected, LENGTH(expected));
}

TEST(traffic_that_takes_no_time_is_counted) {
    LinkSeries series = link_series_new(arena, 1, 8);
    link_series_add(&series, 0, 0, 0, 5);
    link_series_add(&series, 0, 8, 8, 3);
    const Stretch expected[] = {{0, 1, 5}, {7, 8, 3}};
    assert_stretches(&series, 0, expected, LENGTH(expected));
}

TEST(reaches_the_end_of_time) {
    LinkSeries series = link_series_new(arena, 1, 4);
    link_series_add(&series, 0, 0, INT64_MAX, 1000);
    assert_stretches(&series, 0, &(Stretch){0, INT64_MAX, 1000}, 1);
}

int main(void) {
    return RUN_TESTS(
        cmocka_unit_test(an_idle_link_has_no_stretches), cmocka_unit_test(overlapping_traffic_adds_up),
        cmocka_unit_test(wider_bins_keep_every_links_bytes), cmocka_unit_test(an_odd_number_of_bins_widens_too),
        cmocka_unit_test(traffic_that_takes_no_time_is_counted), cmocka_unit_test(reaches_the_end_of_time));
}
