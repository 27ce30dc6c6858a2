// Every broken policy ends, with its line. A guard that fails here shows as a test that does not return.
#include "policy/policy_fixture.h"

// The call is charged before it fails, which leaves a million instructions and keeps the tests short.
#define NEARLY_SPENT "pcall(table.move, nil, 1, 99000000, 1)\n"

TEST(an_endless_loop_is_stopped) {
    ASSERT_REFUSED("\nwhile true do end", "mine.lua:2: one call needs more than", "a loop that does not end");
    ASSERT_REFUSED(NEARLY_SPENT "local function f() return f() end f()", "mine.lua:2:", "100 million instructions");
    ASSERT_REFUSED("local function f()\nreturn 1 + f() end f()", "mine.lua:2: stack overflow");
}

TEST(a_long_loop_is_not) {
    ASSERT_PRINTS("local sum = 0 for i = 1, 1000000 do sum = sum + i end print(sum)", "500000500000");
}

TEST(nothing_swallows_the_limit) {
    ASSERT_REFUSED(NEARLY_SPENT "while true do pcall(function()\nwhile true do end end) end", "mine.lua:3: one call");
    ASSERT_REFUSED(NEARLY_SPENT "local function spin() while true do end end\nxpcall(spin, spin)", "mine.lua:2: one");
    ASSERT_REFUSED(NEARLY_SPENT "xpcall(error, function() while true do end end)", "mine.lua:2: one call");
    ASSERT_REFUSED(NEARLY_SPENT "local function spin() while true do end end\n"
                                "local guard <close> = setmetatable({}, { __close = spin }) spin()",
                   "mine.lua:2: one call");
    ASSERT_REFUSED(NEARLY_SPENT "pcall(load('while true do end'))", "mine.lua:2: one call");
    ASSERT_REFUSED(NEARLY_SPENT "error(setmetatable({}, { __tostring = function() while true do end end }))",
                   "mine.lua:2: one call");
}

TEST(ordinary_errors_can_be_caught) {
    ASSERT_PRINTS(
        "print(pcall(error, 'a')) print(xpcall(error, string.upper, 'b')) print(xpcall(math.max, print, 1, 2))",
        "false\ta|false\tB|true\t2");
}

TEST(loops_inside_the_library_are_counted) {
    ASSERT_REFUSED("\nlocal s = (''):rep(1e18)", "mine.lua:2:", "instructions");
    ASSERT_REFUSED("\ntable.move({}, 1, 1e18, 2)", "mine.lua:2:", "instructions");
    ASSERT_REFUSED("\nstring.find(('a'):rep(1e7), ('a'):rep(1e6) .. 'b', 1, true)", "mine.lua:2:", "instructions");
}

TEST(a_loop_of_slow_library_calls_is_stopped) {
    ASSERT_REFUSED("local t = {} for i = 1, 200000 do t[i] = i end\n"
                   "while true do table.insert(t, 1, table.remove(t)) end",
                   "mine.lua:2:", "processor time");
}

TEST(patterns_that_could_backtrack_for_ever_are_refused) {
    ASSERT_REFUSED("\nlocal _ = ('a'):rep(200):find('.-.-.-.-.-.-.-b')", "mine.lua:2: the pattern", "anchor it");
    ASSERT_REFUSED("pcall(string.match, ('a'):rep(40), ('a?'):rep(40) .. ('a'):rep(40))", "could take too long");
    ASSERT_REFUSED("string.gsub(('x'):rep(1e6), '[^y]*y', '')", "could take too long on 1000000 bytes");
    ASSERT_REFUSED("for _ in ('('):rep(1e6):gmatch('%b()') do end", "could take too long");
}

TEST(other_patterns_work) {
    ASSERT_PRINTS("local name = ('m'):rep(200) .. '.layers.12.attn.q'\n"
                  "print(name:match('^%a+%.(%w+)%.(%d+)%.([^.]+)%.(.-)$'))",
                  "layers\t12\tattn\tq");
    ASSERT_PRINTS("local n = 0 for _ in ('ab, '):rep(1e5):gmatch('%f[%w]%w+,%s*') do n = n + 1 end print(n)", "100000");
    ASSERT_PRINTS("print(('a.b'):find('.', 1, true)) print(('a b'):gsub('%s', '_')) print(('ab'):match('^.', -1))",
                  "2\t2|a_b\t1|b");
    ASSERT_REFUSED("\nstring.find(('a'):rep(1e5), 'a*b*[')", "mine.lua:2:");
}

TEST(memory_is_capped) {
    ASSERT_REFUSED("local s = 'x'\nwhile true do s = s .. s end", "mine.lua:2: the policy needs more than 256 MB");
    ASSERT_REFUSED("local t, s = {}, ('x'):rep(1e6)\nwhile true do pcall(function() t[#t + 1] = s .. #t end) end",
                   "mine.lua:2: the policy needs more than 256 MB", "grows without end");
    ASSERT_REFUSED("\npcall(string.rep, 'x', 1e9)", "mine.lua:2: the policy needs more than 256 MB");
}

TEST(garbage_does_not_count) {
    ASSERT_PRINTS("local s, n = ('x'):rep(1e6), 0 for i = 1, 600 do n = n + #(s .. 'y') end print(n)", "600000600");
}

TEST(nothing_reaches_outside) {
    const char *const names[] = {"io", "os", "debug", "package", "dofile", "loadfile", "coroutine"};
    for (int32_t i = 0; i < LENGTH(names); i++)
        ASSERT_REFUSED(text_format(arena, "local _ = %s", names[i]), "mine.lua:1:", names[i], "is not available");
    ASSERT_REFUSED("load(function() end)", "string expected");
    ASSERT_PRINTS("print(load('\\27Lua', 'c', 'b'))", "nil\tattempt to load a binary chunk (mode is 't')");
    ASSERT_PRINTS("print(load('return math.abs(-2)')(), load('return x', 'c', 't', { x = 3 })())", "2\t3");
    ASSERT_REFUSED("setmetatable({}, { __gc = print })", "mine.lua:1: __gc");
    ASSERT_REFUSED("setmetatable({}, { __mode = 'k' })", "mine.lua:1: __mode");
}

TEST(an_undefined_global_is_named) {
    ASSERT_REFUSED("local oldest = 1\nif odlest then end", "mine.lua:2: \"odlest\" is not defined");
    ASSERT_PRINTS("count = 1 print(count)", "1");
}

TEST(printing_is_bounded) {
    ASSERT_PRINTS("print(1, nil, 'a\\nb') print()", "1\tnil\ta|b|");
    Policy *policy = NULL;
    const char *code = "for _ = 1, 205 do print('x' .. ('\xC3\xA9'):rep(1000)) end";
    ASSERT_OK(load_source(arena, source_running(arena, code), "{}", &policy, error));
    TextVec lines = policy_printed(policy);
    assert_int_equal(lines.count, 201);
    assert_int_equal(strlen(lines.items[0]), 999); // the next character would take it to 1001 bytes
    assert_string_equal(lines.items[200], "(and 5 more prints)");
}

int main(void) {
    return RUN_TESTS(cmocka_unit_test(an_endless_loop_is_stopped), cmocka_unit_test(a_long_loop_is_not),
                     cmocka_unit_test(nothing_swallows_the_limit), cmocka_unit_test(ordinary_errors_can_be_caught),
                     cmocka_unit_test(loops_inside_the_library_are_counted),
                     cmocka_unit_test(a_loop_of_slow_library_calls_is_stopped),
                     cmocka_unit_test(patterns_that_could_backtrack_for_ever_are_refused),
                     cmocka_unit_test(other_patterns_work), cmocka_unit_test(memory_is_capped),
                     cmocka_unit_test(garbage_does_not_count), cmocka_unit_test(nothing_reaches_outside),
                     cmocka_unit_test(an_undefined_global_is_named), cmocka_unit_test(printing_is_bounded));
}
