#include "base/names.h"
#include "support/support.h"

TEST(a_map_keeps_its_keys_as_it_grows) {
    IdMap map = {0};
    assert_int_equal(idmap_get(&map, 0), NONE);
    for (int32_t i = 0; i < 5000; i++)
        idmap_put(arena, &map, idmap_pair(i, -i), i);
    idmap_put(arena, &map, idmap_pair(7, -7), NONE);
    for (int32_t i = 0; i < 5000; i++)
        assert_int_equal(idmap_get(&map, idmap_pair(i, -i)), i == 7 ? NONE : i);
    assert_int_equal(idmap_get(&map, idmap_pair(-1, 1)), NONE);
}

TEST(each_distinct_text_has_one_number) {
    Names *names = names_new(arena);
    assert_int_equal(names_intern(names, ""), 0);
    for (int32_t round = 0; round < 2; round++) {
        for (int32_t i = 1; i <= 1000; i++)
            assert_int_equal(names_intern(names, text_format(arena, "kernel<%d>", i)), i);
    }
    assert_string_equal(names_text(names, 12), "kernel<12>");
}

TEST(texts_whose_hashes_collide_stay_apart) {
    // The hash mixes each word of 8 bytes into what came before, so a second word can cancel a change in the first.
    uint64_t one[3] = {0x6161616161616161U, 0x6161616161616161U};
    uint64_t other[3] = {0x6363636363636363U};
    other[1] = one[1] ^ hash_mix(16 ^ one[0]) ^ hash_mix(16 ^ other[0]);
    assert_int_equal(strlen((const char *)other), 16);
    Names *names = names_new(arena);
    assert_int_equal(names_intern(names, (const char *)one), 1);
    assert_int_equal(names_intern(names, (const char *)other), 2);
    assert_int_equal(names_intern(names, (const char *)other), 2);
}

int main(void) {
    return RUN_TESTS(cmocka_unit_test(a_map_keeps_its_keys_as_it_grows),
                     cmocka_unit_test(each_distinct_text_has_one_number),
                     cmocka_unit_test(texts_whose_hashes_collide_stay_apart));
}
