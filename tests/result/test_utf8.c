#include "result/utf8.h"
#include "support/support.h"

TEST(leaves_valid_text_alone) {
    // The first and last characters of each length, and those beside the surrogates.
    const char *text = "\x01\x7f \xc2\x80\xdf\xbf \xe0\xa0\x80\xef\xbf\xbf \xed\x9f\xbf\xee\x80\x80 "
                       "\xf0\x90\x80\x80\xf4\x8f\xbf\xbf";
    assert_ptr_equal(utf8_clean(arena, text, strlen(text)), text);
    assert_string_equal(utf8_clean(arena, "", 0), "");
}

TEST(replaces_each_malformed_byte) {
    static const char *const CASES[][2] = {
        {"caf\xe9 noir", "caf? noir"}, {"\x80z", "?z"},         {"\xc0\xaf", "??"},
        {"\xe0\x9f\xbf", "???"},       {"\xed\xa0\x80", "???"}, {"\xf0\x8f\xbf\xbf", "????"},
        {"\xf4\x90\x80\x80", "????"},  {"z\xe2\x82", "z??"},    {"\xff", "?"},
    };
    for (int32_t i = 0; i < LENGTH(CASES); i++)
        assert_string_equal(utf8_clean(arena, CASES[i][0], 100), CASES[i][1]);
}

TEST(cuts_between_characters) {
    assert_string_equal(utf8_clean(arena, "abcdefgh", 8), "abcdefgh");
    assert_string_equal(utf8_clean(arena, "abcdefghi", 8), "abcde...");
    assert_string_equal(utf8_clean(arena, "\u20ac\u20ac\u20ac", 8), "\u20ac...");
}

int main(void) {
    return RUN_TESTS(cmocka_unit_test(leaves_valid_text_alone), cmocka_unit_test(replaces_each_malformed_byte),
                     cmocka_unit_test(cuts_between_characters));
}
