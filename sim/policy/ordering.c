// pairs, next and table.sort in an order that is the same in every process. Lua's own depend on a random hash seed and
// on a pivot taken from the clock.
#include "policy/library.h"

// ---- Keys ----

typedef enum { KEY_NUMBER, KEY_STRING, KEY_BOOLEAN, KEY_OBJECT } KeyClass;

typedef struct {
    KeyClass class;
    double number;
    lua_Integer integer; // tells apart whole numbers beyond 2^53
    const char *text;
    size_t size;
    lua_Integer slot; // where pairs keeps the key
} Key;

static Key key_at(lua_State *lua, int index) {
    Key key = {.class = KEY_OBJECT};
    if (lua_type(lua, index) == LUA_TNUMBER) {
        key = (Key){.class = KEY_NUMBER, .number = lua_tonumber(lua, index), .integer = lua_tointeger(lua, index)};
    } else if (lua_type(lua, index) == LUA_TSTRING) {
        key.class = KEY_STRING;
        key.text = lua_tolstring(lua, index, &key.size);
    } else if (lua_isboolean(lua, index)) {
        key = (Key){.class = KEY_BOOLEAN, .integer = lua_toboolean(lua, index)};
    }
    return key;
}

static int compare_keys(const void *first, const void *second) {
    const Key *a = first;
    const Key *b = second;
    if (a->class != b->class)
        return COMPARE(a->class, b->class);
    if (a->class == KEY_STRING) {
        int order = memcmp(a->text, b->text, MIN(a->size, b->size));
        return order != 0 ? order : COMPARE(a->size, b->size);
    }
    return a->number != b->number ? COMPARE(a->number, b->number) : COMPARE(a->integer, b->integer);
}

// Counts the keys of the table at index 1, and checks that they have an order.
static lua_Integer count_keys(lua_State *lua) {
    luaL_checktype(lua, 1, LUA_TTABLE);
    lua_Integer count = 0;
    lua_Integer objects = 0;
    for (lua_pushnil(lua); lua_next(lua, 1); lua_pop(lua, 1), count++)
        objects += key_at(lua, -2).class == KEY_OBJECT;
    if (objects > 1)
        luaL_error(lua, "keys that are tables or functions have no order that is the same in every run; "
                        "use numbers or strings as keys, or keep a list");
    sandbox_charge(lua, (double)count);
    return count;
}

// ---- next and pairs ----

static int ordered_next(lua_State *lua) {
    enum { TABLE = 1, PREVIOUS, BEST };
    count_keys(lua);
    lua_settop(lua, PREVIOUS);
    lua_pushnil(lua);
    Key previous = key_at(lua, PREVIOUS);
    Key best = {0};
    for (lua_pushnil(lua); lua_next(lua, TABLE); lua_pop(lua, 1)) {
        Key key = key_at(lua, -2);
        if ((lua_isnil(lua, PREVIOUS) || compare_keys(&key, &previous) > 0) &&
            (lua_isnil(lua, BEST) || compare_keys(&key, &best) < 0)) {
            best = key;
            lua_copy(lua, -2, BEST);
        }
    }
    if (lua_isnil(lua, BEST))
        return 1;
    lua_pushvalue(lua, BEST);
    lua_rawget(lua, TABLE);
    return 2;
}

// A walk over the keys that a table had when pairs was called.
typedef struct {
    lua_Integer count, done;
    Key keys[];
} Walk;

enum { WALKED_TABLE = 1, WALK, WALKED_KEYS };

static int continue_walk(lua_State *lua) {
    Walk *walk = lua_touserdata(lua, lua_upvalueindex(WALK));
    while (walk->done < walk->count) {
        lua_rawgeti(lua, lua_upvalueindex(WALKED_KEYS), walk->keys[walk->done++].slot);
        lua_pushvalue(lua, -1);
        if (lua_rawget(lua, lua_upvalueindex(WALKED_TABLE)) != LUA_TNIL)
            return 2;
        lua_pop(lua, 2);
    }
    lua_pushnil(lua);
    return 1;
}

static int ordered_pairs(lua_State *lua) {
    if (lua_istable(lua, 1) && luaL_getmetafield(lua, 1, "__pairs") != LUA_TNIL)
        return library_original(lua)(lua);
    lua_Integer count = count_keys(lua);
    lua_settop(lua, WALKED_TABLE);
    Walk *walk = lua_newuserdatauv(lua, sizeof(Walk) + (size_t)count * sizeof(Key), 0);
    walk->count = walk->done = 0;
    lua_createtable(lua, (int)count, 0);
    for (lua_pushnil(lua); walk->count < count && lua_next(lua, WALKED_TABLE); lua_pop(lua, 1)) {
        Key *key = &walk->keys[walk->count++];
        *key = key_at(lua, -2);
        key->slot = walk->count;
        lua_pushvalue(lua, -2);
        lua_rawseti(lua, WALKED_KEYS, key->slot);
    }
    lua_settop(lua, WALKED_KEYS);
    array_sort(walk->keys, (size_t)walk->count, sizeof(Key), compare_keys);
    lua_pushcclosure(lua, continue_walk, WALKED_KEYS);
    return 1;
}

// ---- A stable sort ----

enum { LIST = 1, COMES_BEFORE, RUNS, MERGED };

static bool comes_before(lua_State *lua, lua_Integer a, lua_Integer b) {
    lua_pushvalue(lua, COMES_BEFORE);
    lua_rawgeti(lua, RUNS, a);
    lua_rawgeti(lua, RUNS, b);
    bool before = false;
    if (lua_isnil(lua, COMES_BEFORE)) {
        before = lua_compare(lua, -2, -1, LUA_OPLT);
    } else {
        lua_call(lua, 2, 1);
        before = lua_toboolean(lua, -1);
    }
    lua_settop(lua, MERGED);
    return before;
}

// Merges the runs [start, middle) and [middle, end).
static void merge(lua_State *lua, lua_Integer start, lua_Integer middle, lua_Integer end) {
    for (lua_Integer left = start, right = middle, to = start; to < end; to++) {
        bool from_right = left == middle || (right < end && comes_before(lua, right, left));
        lua_rawgeti(lua, RUNS, from_right ? right++ : left++);
        lua_rawseti(lua, MERGED, to);
    }
}

static int stable_sort(lua_State *lua) {
    luaL_checktype(lua, LIST, LUA_TTABLE);
    if (!lua_isnoneornil(lua, COMES_BEFORE))
        luaL_checktype(lua, COMES_BEFORE, LUA_TFUNCTION);
    lua_settop(lua, COMES_BEFORE);
    lua_Integer count = luaL_len(lua, LIST);
    if (count < 2)
        return 0;
    sandbox_charge(lua, (double)count);
    lua_createtable(lua, (int)count, 0);
    lua_createtable(lua, (int)count, 0);
    for (lua_Integer i = 1; i <= count; i++) {
        lua_geti(lua, LIST, i);
        lua_rawseti(lua, RUNS, i);
    }
    for (lua_Integer width = 1; width < count; width *= 2) {
        sandbox_charge(lua, (double)count);
        for (lua_Integer start = 1; start <= count; start += 2 * width)
            merge(lua, start, MIN(start + width, count + 1), MIN(start + 2 * width, count + 1));
        lua_insert(lua, RUNS);
    }
    for (lua_Integer i = 1; i <= count; i++) {
        lua_rawgeti(lua, RUNS, i);
        lua_seti(lua, LIST, i);
    }
    return 0;
}

void ordering_open(lua_State *lua) {
    static const luaL_Reg BASE[] = {{"next", ordered_next}, {"pairs", ordered_pairs}, {NULL, NULL}};
    static const luaL_Reg TABLE[] = {{"sort", stable_sort}, {NULL, NULL}};
    library_replace(lua, "_G", BASE);
    library_replace(lua, "table", TABLE);
}
