// The library gives the same answers in every process.
#include <stdio.h>

#include "base/random.h"
#include "policy/policy_fixture.h"

#define SHOW_KEYS(iteration)                                                                                           \
    "local keys = {} for k in " iteration " do keys[#keys + 1] = tostring(k) end print(table.concat(keys, ' '))"

#define MIXED_TABLE                                                                                                    \
    "local t = { 'x', 'y', b = 1, ab = 1, a = 1, [true] = 1, [false] = 1, [-1] = 1, [1.5] = 1, [10] = 1 }"

TEST(keys_come_in_order) {
    ASSERT_PRINTS(MIXED_TABLE SHOW_KEYS("pairs(t)"), "-1 1 1.5 2 10 a ab b false true");
    ASSERT_PRINTS(MIXED_TABLE SHOW_KEYS("next, t"), "-1 1 1.5 2 10 a ab b false true");
    ASSERT_PRINTS("local n = 1 << 60 local t = { [n + 2] = 1, [n] = 1, [n + 1] = 1 }"
                  "for k in pairs(t) do print(k - n) end",
                  "0|1|2");
    ASSERT_PRINTS("print(next({})) print(next({ a = false }))", "nil|a\tfalse");
}

TEST(a_table_may_change_during_a_walk) {
    ASSERT_PRINTS("local t = { a = 1, b = 2, c = 3 } for k, v in pairs(t) do t.b, t.c, t.d = nil, 4, 5 print(k, v) end",
                  "a\t1|c\t4");
    ASSERT_PRINTS("local t = { a = 1, b = 2 } for k in next, t do t[k] = nil print(k) end", "a|b");
}

TEST(pairs_keeps_its_other_rules) {
    ASSERT_PRINTS("local t = setmetatable({}, { __pairs = function() return ipairs({ 7 }) end })"
                  "for k, v in pairs(t) do print(k, v) end",
                  "1\t7");
    ASSERT_REFUSED("pairs(nil)", "mine.lua:1: bad argument #1 to 'pairs'");
    ASSERT_REFUSED("pairs({ [{}] = 1, [{}] = 2 })", "mine.lua:1: keys that are tables", "keep a list");
}

TEST(sorting_is_stable) {
    // Sorted by remainder, 0..999 must come out as 0, 10, ..., 990, 1, 11, ...
    ASSERT_PRINTS("local t, wrong = {}, 0 for i = 0, 999 do t[i + 1] = i end\n"
                  "table.sort(t, function(a, b) return a % 10 < b % 10 end)\n"
                  "for i = 0, 999 do if t[i + 1] ~= i % 100 * 10 + i // 100 then wrong = wrong + 1 end end\n"
                  "print(#t, wrong)",
                  "1000\t0");
    ASSERT_PRINTS("local t = { 3, 1, 2, 5, 4 } table.sort(t) table.sort({}) print(table.concat(t))", "12345");
    ASSERT_REFUSED("\ntable.sort({ 1, 'a' })", "mine.lua:2: attempt to compare");
}

TEST(no_address_shows) {
    ASSERT_PRINTS("print({}, tostring(print), ('%d%% %6s %s'):format(5, {}, function() end))",
                  "table\tfunction\t5%  table function");
    ASSERT_PRINTS("print(('%s'):format(setmetatable({}, { __tostring = function() return 'mine' end })))", "mine");
    ASSERT_REFUSED("string.format('%20p', {})", "mine.lua:1: %p shows an address");
    ASSERT_PRINTS("collectgarbage('stop') print(collectgarbage('count'))", "0");
}

TEST(draws_follow_the_seed) {
    const char *path = scratch_write(arena, "mine.lua", source_running(arena, "print(math.random(1000000))"));
    for (int64_t seed = 1; seed <= 2; seed++) {
        Policy *policy = NULL;
        ASSERT_OK(load_policy(arena, "s.json", path, "{}", seed, &policy, error));
        double fraction = random_uniform((RandomKey){.seed = seed, .purpose = PURPOSE_POLICY, .device = -1});
        assert_string_equal(printed_lines(arena, policy), text_format(arena, "%d", 1 + (int)(fraction * 1e6)));
    }
}

TEST(draws_cover_their_range) {
    // Each count has mean 1000 and standard deviation 26.
    ASSERT_PRINTS(
        "local counts = {} for _ = 1, 3000 do local n = math.random(-1, 1) counts[n] = (counts[n] or 0) + 1 end\n"
        "for n, count in pairs(counts) do print(n, math.abs(count - 1000) < 130) end",
        "-1\ttrue|0\ttrue|1\ttrue");
    ASSERT_PRINTS("print(math.type(math.random(math.mininteger, math.maxinteger)), math.random(4, 4))", "integer\t4");
    ASSERT_PRINTS(
        "math.randomseed(7) local a, b = math.random(), math.random()\n"
        "math.randomseed(7) local c = math.random() math.randomseed(8) print(a == b, a == c, a == math.random())",
        "false\ttrue\tfalse");
    ASSERT_REFUSED("math.random(2, 1)", "interval is empty");
}

// With Lua's own library, each line of this differs between processes.
static const char *const UNSTABLE = "local t, list = {}, {} for i = 1, 50 do t['k' .. i] = i end\n"
                                    "for _, v in pairs(t) do list[#list + 1] = v end print(table.concat(list, ' '))\n"
                                    "print(next(t))\n"
                                    "print(math.random(), tostring(t), ('%s'):format(print))";

static Status print_unstable(Arena *arena, void *stream, Error *error) {
    Policy *policy = NULL;
    TRY(load_source(arena, source_running(arena, UNSTABLE), "{}", &policy, error));
    fputs(printed_lines(arena, policy), stream);
    return STATUS_OK;
}

// `state` is this program's path. A fork would not do: it keeps the addresses that seed Lua's hashes.
static void processes_agree(void **state) {
    char outputs[2][1000] = {{0}};
    char command[1000];
    snprintf(command, sizeof command, "'%s' print", (const char *)*state);
    for (int i = 0; i < 2; i++) {
        FILE *child = popen(command, "r");
        assert_non_null(child);
        assert_true(fread(outputs[i], 1, sizeof outputs[i] - 1, child) > 100);
        assert_int_equal(pclose(child), 0);
    }
    assert_string_equal(outputs[0], outputs[1]);
}

int main(int count, char **arguments) {
    if (count > 1)
        return (int)arena_run(print_unstable, stdout, &(Error){0});
    return RUN_TESTS(cmocka_unit_test(keys_come_in_order), cmocka_unit_test(a_table_may_change_during_a_walk),
                     cmocka_unit_test(pairs_keeps_its_other_rules), cmocka_unit_test(sorting_is_stable),
                     cmocka_unit_test(no_address_shows), cmocka_unit_test(draws_follow_the_seed),
                     cmocka_unit_test(draws_cover_their_range),
                     cmocka_unit_test_prestate(processes_agree, arguments[0]));
}
