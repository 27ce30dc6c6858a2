#include "base/units.h"
#include "support/support.h"

typedef struct {
    const char *text;
    Unit unit;
    double value;
} Quantity;

TEST(quantities_are_read_as_people_write_them) {
    static const Quantity QUANTITIES[] = {
        {"2.5us", UNIT_NS, 2500},
        {"2.5 \u00b5s", UNIT_NS, 2500},
        {"3", UNIT_NS, 3e9},
        {"2min", UNIT_SECONDS, 120},
        {" 50 ms ", UNIT_SECONDS, 0.05},
        {"80GiB", UNIT_BYTES, 85899345920},
        {"80gib", UNIT_BYTES, 85899345920},
        {"37GB", UNIT_BYTES, 37e9},
        {"1e3KB", UNIT_BYTES, 1e6},
        {"512B", UNIT_BYTES, 512},
        {"10GB/s", UNIT_BYTES_PER_S, 1e10},
        {"400Gb/s", UNIT_BYTES_PER_S, 5e10},
        {"100Gbps", UNIT_BYTES_PER_S, 12.5e9},
        {"8 Mbit/s", UNIT_BYTES_PER_S, 1e6},
        {"50%", UNIT_NONE, 0.5},
    };
    for (const Quantity *quantity = QUANTITIES; quantity < QUANTITIES + LENGTH(QUANTITIES); quantity++) {
        double value = 0;
        ASSERT_OK(units_parse(quantity->text, quantity->unit, &value, error));
        ASSERT_NEAR(value, quantity->value, quantity->value * 1e-15);
    }
}

TEST(what_is_not_such_a_quantity_is_refused_with_an_example) {
    static const char *const SIZES[] = {"", "GB", "80G", "80Gb", "10ms", "10GB/s", "nan", "inf", "1e308GB", "1,5GB"};
    double value = 0;
    for (int32_t i = 0; i < LENGTH(SIZES); i++)
        ASSERT_FAILS(units_parse(SIZES[i], UNIT_BYTES, &value, error), STATUS_BAD_INPUT, SIZES[i], "80GiB");
    ASSERT_FAILS(units_parse("4MB", UNIT_NS, &value, error), STATUS_BAD_INPUT, "not a time");
    ASSERT_FAILS(units_parse("10GB", UNIT_BYTES_PER_S, &value, error), STATUS_BAD_INPUT, "not a bandwidth");
    ASSERT_FAILS(units_parse("2x", UNIT_NONE, &value, error), STATUS_BAD_INPUT, "not a number");
}

TEST(a_rate_that_could_be_bits_or_bytes_is_refused) {
    double value = 0;
    ASSERT_FAILS(units_parse("10gb/s", UNIT_BYTES_PER_S, &value, error), STATUS_BAD_INPUT, "(bytes)", "(bits)");
}

TEST(quantities_are_shown_with_four_digits) {
    static const Quantity QUANTITIES[] = {
        {"0 ns", UNIT_NS, 0},
        {"347 ms", UNIT_NS, 347021000},
        {"-1.5 us", UNIT_NS, -1500},
        {"1.5 h", UNIT_SECONDS, 5400},
        {"999 B", UNIT_BYTES, 999},
        {"39.34 GB", UNIT_BYTES, 39343881216},
        {"12.5 GB/s", UNIT_BYTES_PER_S, 12.5e9},
        {"123456", UNIT_NONE, 123456},
        {"0.3333", UNIT_NONE, 1.0 / 3},
    };
    for (const Quantity *quantity = QUANTITIES; quantity < QUANTITIES + LENGTH(QUANTITIES); quantity++)
        assert_string_equal(units_show(quantity->value, quantity->unit).text, quantity->text);
}

int main(void) {
    return RUN_TESTS(cmocka_unit_test(quantities_are_read_as_people_write_them),
                     cmocka_unit_test(what_is_not_such_a_quantity_is_refused_with_an_example),
                     cmocka_unit_test(a_rate_that_could_be_bits_or_bytes_is_refused),
                     cmocka_unit_test(quantities_are_shown_with_four_digits));
}
