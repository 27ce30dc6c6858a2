// Lua's pattern matcher backtracks in C, where no limit can stop it. So a match is refused beforehand if its worst case
// is too long: the steps are at most the number of ways to reach each item of the pattern at each place in the text.
#include <limits.h>
#include <math.h>

#include "policy/library.h"

// About a second.
static const double MAX_STEPS = 2e8;

enum { FIND_UPVALUE = 2, BYTES_PER_INSTRUCTION = 100 };

typedef struct {
    const char *start, *end;
} Slice;

// The end of the single-character class at `at`: "x", "%a" or "[...]". Lua itself reports a malformed one.
static const char *class_end(const char *at, const char *end) {
    if (*at != '[')
        return MIN(at + (*at == '%' ? 2 : 1), end);
    at += at[1] == '^' ? 2 : 1;
    for (bool is_first = true; at < end && (is_first || *at != ']'); is_first = false)
        at = MIN(at + (*at == '%' ? 2 : 1), end);
    return MIN(at + 1, end);
}

// Which bytes a class matches, as Lua's own string.find says.
static void class_members(lua_State *lua, Slice class, bool *members) {
    sandbox_charge(lua, UCHAR_MAX);
    lua_pushliteral(lua, "^");
    lua_pushlstring(lua, class.start, (size_t)(class.end - class.start));
    lua_pushliteral(lua, "()"); // so that "$" is not last, where it would be an anchor
    lua_concat(lua, 3);
    for (int byte = 0; byte <= UCHAR_MAX; byte++) {
        char letter = (char)byte;
        lua_pushvalue(lua, lua_upvalueindex(FIND_UPVALUE));
        lua_pushlstring(lua, &letter, 1);
        lua_pushvalue(lua, -3);
        lua_call(lua, 2, 1);
        members[byte] = lua_toboolean(lua, -1);
        lua_pop(lua, 1);
    }
    lua_pop(lua, 1);
}

// Carries ways[i], the ways to have matched up to byte i, over one item. Returns their sum.
static double advance(Slice text, const bool *members, char repetition, double *ways) {
    bool repeats = repetition == '*' || repetition == '-' || repetition == '+';
    bool is_optional = repetition == '*' || repetition == '-' || repetition == '?';
    double arriving = 0;
    double sum = 0;
    for (ptrdiff_t i = 0; i <= text.end - text.start; i++) {
        double before = ways[i];
        ways[i] = arriving + (is_optional ? before : 0);
        sum += ways[i];
        arriving = members[(unsigned char)text.start[i]] ? before + (repeats ? arriving : 0) : 0;
    }
    return sum;
}

// Reads the item that `pattern` starts with, and returns its repetition mark, or 0.
static char read_item(lua_State *lua, Slice *pattern, bool *members) {
    const char *at = pattern->start;
    bool is_balanced = text_starts(at, "%b");
    if (is_balanced || (at[0] == '%' && at[1] >= '1' && at[1] <= '9')) { // counted as ".*"
        memset(members, true, UCHAR_MAX + 1);
        pattern->start = MIN(at + (is_balanced ? 4 : 2), pattern->end);
        return '*';
    }
    pattern->start = class_end(at, pattern->end);
    class_members(lua, (Slice){at, pattern->start}, members);
    if (*pattern->start == '\0' || !strchr("*+-?", *pattern->start))
        return 0;
    return *pattern->start++;
}

static double worst_steps(lua_State *lua, Slice text, Slice pattern, bool is_anchored) {
    size_t places = (size_t)(text.end - text.start) + 1;
    double *ways = lua_newuserdatauv(lua, places * sizeof *ways, 0);
    for (size_t i = 0; i < places; i++)
        ways[i] = i == 0 || !is_anchored;
    pattern.start += is_anchored;
    double steps = 0;
    while (pattern.start < pattern.end && steps <= MAX_STEPS) {
        if (*pattern.start == '(' || *pattern.start == ')') {
            pattern.start++;
        } else if (text_starts(pattern.start, "%f[")) {
            pattern.start = class_end(pattern.start + 2, pattern.end);
        } else {
            bool members[UCHAR_MAX + 1];
            char repetition = read_item(lua, &pattern, members);
            steps += advance(text, members, repetition, ways) + (double)places;
        }
    }
    lua_pop(lua, 1);
    return steps;
}

// A looser bound that costs next to nothing, and settles most calls.
static double rough_steps(Slice text, Slice pattern) {
    int choices = 1;
    for (const char *at = pattern.start; at < pattern.end; at++)
        choices += strchr("*+-?", *at) != NULL || text_starts(at, "%b");
    return pow((double)(text.end - text.start) + 1, choices) * (double)(pattern.end - pattern.start);
}

static Slice slice_at(lua_State *lua, int index) {
    size_t size = 0;
    const char *start = luaL_checklstring(lua, index, &size);
    return (Slice){start, start + size};
}

// `first` is the place where the match starts, as Lua counts: from 1, or back from the end if negative.
static int match_if_bounded(lua_State *lua, lua_Integer first, bool has_anchors) {
    Slice text = slice_at(lua, 1);
    Slice pattern = slice_at(lua, 2);
    lua_Integer size = text.end - text.start;
    text.start += first < 0 ? MAX(size + first, 0) : MIN(MAX(first - 1, 0), size);
    sandbox_charge(lua, 1);
    bool is_anchored = has_anchors && *pattern.start == '^';
    if (rough_steps(text, pattern) <= MAX_STEPS || worst_steps(lua, text, pattern, is_anchored) <= MAX_STEPS)
        return library_original(lua)(lua);
    return sandbox_fail(lua,
                        "the pattern \"%.80s\" could take too long on %td bytes of text; "
                        "anchor it with ^, or repeat narrower classes than \".\"",
                        pattern.start, text.end - text.start);
}

static int bounded_match(lua_State *lua) {
    return match_if_bounded(lua, luaL_optinteger(lua, 3, 1), true);
}

static int bounded_find(lua_State *lua) {
    bool is_plain = lua_toboolean(lua, 4);
    if (!is_plain)
        return bounded_match(lua);
    // At worst, one memcmp at each place in the text.
    sandbox_charge(lua, (double)lua_rawlen(lua, 1) * (double)lua_rawlen(lua, 2) / BYTES_PER_INSTRUCTION);
    return library_original(lua)(lua);
}

static int bounded_gsub(lua_State *lua) {
    return match_if_bounded(lua, 1, true);
}

static int bounded_gmatch(lua_State *lua) {
    return match_if_bounded(lua, luaL_optinteger(lua, 3, 1), false);
}

void patterns_open(lua_State *lua) {
    static const luaL_Reg FUNCTIONS[] = {
        {"find", bounded_find}, {"match", bounded_match}, {"gsub", bounded_gsub}, {"gmatch", bounded_gmatch}};
    lua_getglobal(lua, "string");
    lua_getfield(lua, -1, "find");
    for (int32_t i = 0; i < LENGTH(FUNCTIONS); i++) {
        lua_getfield(lua, -2, FUNCTIONS[i].name);
        lua_pushvalue(lua, -2);
        lua_pushcclosure(lua, FUNCTIONS[i].func, FIND_UPVALUE);
        lua_setfield(lua, -3, FUNCTIONS[i].name);
    }
    lua_pop(lua, 2);
}
