#include "policy/library.h"

#include <lualib.h>
#include <math.h>

// ---- No addresses ----

static int plain_tostring(lua_State *lua) {
    luaL_checkany(lua, 1);
    sandbox_display(lua, 1, NULL);
    return 1;
}

static int plain_format(lua_State *lua) {
    const char *format = luaL_checkstring(lua, 1);
    int argument = 1;
    while ((format = strchr(format, '%')) != NULL) {
        format += 1 + strspn(format + 1, "-+ #.0123456789");
        argument += *format != '%';
        if (*format == 'p')
            return luaL_error(lua, "%%p shows an address, which differs between runs; use %%s");
        if (*format == 's' && argument <= lua_gettop(lua)) {
            sandbox_display(lua, argument, NULL);
            lua_replace(lua, argument);
        }
        format += *format != '\0';
    }
    return library_original(lua)(lua);
}

static int collected_print(lua_State *lua) {
    int count = lua_gettop(lua);
    luaL_Buffer buffer;
    luaL_buffinit(lua, &buffer);
    for (int i = 1; i <= count; i++) {
        luaL_addstring(&buffer, i > 1 ? "\t" : "");
        sandbox_display(lua, i, NULL);
        luaL_addvalue(&buffer);
    }
    luaL_pushresult(&buffer);
    const char *text = lua_tostring(lua, -1);
    size_t size = strnlen(text, MAX_PRINT_BYTES);
    while (size > 0 && ((unsigned char)text[size] & 0xC0U) == 0x80U) // not inside a UTF-8 character
        size--;
    Sandbox *sandbox = sandbox_of(lua);
    if (sandbox->print_count < MAX_PRINTS)
        memcpy(sandbox->prints[sandbox->print_count], text, size);
    sandbox->print_count++;
    return 0;
}

// ---- Seeded draws ----

static int seeded_random(lua_State *lua) {
    RandomKey *key = sandbox_of(lua)->random;
    double fraction = random_uniform(*key);
    key->item++;
    int count = lua_gettop(lua);
    if (count == 0) {
        lua_pushnumber(lua, fraction);
        return 1;
    }
    luaL_argcheck(lua, count <= 2, 3, "math.random takes at most two arguments");
    lua_Integer low = count == 2 ? luaL_checkinteger(lua, 1) : 1;
    lua_Integer high = luaL_checkinteger(lua, count);
    luaL_argcheck(lua, low <= high, count, "interval is empty");
    lua_Unsigned width = (lua_Unsigned)high - (lua_Unsigned)low;
    lua_Unsigned offset = (lua_Unsigned)floor(fraction * ((double)width + 1));
    lua_pushinteger(lua, (lua_Integer)((lua_Unsigned)low + MIN(offset, width)));
    return 1;
}

static int restart_random(lua_State *lua) {
    RandomKey *key = sandbox_of(lua)->random;
    key->step = luaL_optinteger(lua, 1, 0);
    key->item = 0;
    return 0;
}

// ---- No way round the limits ----

static int idle_collectgarbage(lua_State *lua) {
    lua_pushinteger(lua, 0);
    return 1;
}

// Finalisers run with no instruction count, and both they and weak tables show when the collector ran.
static int checked_setmetatable(lua_State *lua) {
    static const char *const REFUSED[] = {"__gc", "__mode"};
    for (int32_t i = 0; i < LENGTH(REFUSED) && lua_istable(lua, 2); i++) {
        lua_pushstring(lua, REFUSED[i]);
        if (lua_rawget(lua, 2) != LUA_TNIL)
            return luaL_error(lua, "%s depends on when garbage is collected; remove it from the metatable", REFUSED[i]);
        lua_pop(lua, 1);
    }
    return library_original(lua)(lua);
}

// The handler of an error that the instruction count raised would itself run uncounted.
static int handle_unless_faulty(lua_State *lua) {
    if (!sandbox_of(lua)->has_fault) {
        lua_pushvalue(lua, lua_upvalueindex(1));
        lua_pushvalue(lua, 1);
        lua_call(lua, 1, 1);
    }
    return 1;
}

static int checked_xpcall(lua_State *lua) {
    luaL_checktype(lua, 2, LUA_TFUNCTION);
    lua_pushvalue(lua, 2);
    lua_pushcclosure(lua, handle_unless_faulty, 1);
    lua_replace(lua, 2);
    return library_original(lua)(lua);
}

static int text_load(lua_State *lua) {
    luaL_checktype(lua, 1, LUA_TSTRING);
    lua_settop(lua, MAX(lua_gettop(lua), 3));
    lua_pushliteral(lua, "t");
    lua_replace(lua, 3);
    return library_original(lua)(lua);
}

// Repeating an empty string needs no memory, only time. The memory limit covers the rest.
static int counted_rep(lua_State *lua) {
    double count = (double)luaL_checkinteger(lua, 2);
    if (*luaL_checkstring(lua, 1) == '\0')
        sandbox_charge(lua, MAX(count, 0));
    return library_original(lua)(lua);
}

static int counted_move(lua_State *lua) {
    double count = (double)luaL_checkinteger(lua, 3) - (double)luaL_checkinteger(lua, 2);
    sandbox_charge(lua, MAX(count, 0));
    return library_original(lua)(lua);
}

// ---- Globals ----

static int undefined_global(lua_State *lua) {
    static const char *const LEFT_OUT[] = {"io", "os", "debug", "package", "dofile", "loadfile", "coroutine", "warn"};
    const char *name = sandbox_display(lua, 2, NULL);
    for (int32_t i = 0; i < LENGTH(LEFT_OUT); i++) {
        if (text_equal(name, LEFT_OUT[i]))
            return luaL_error(lua,
                              "\"%s\" is not available to policies; they have math, string, table and utf8, "
                              "parameters for input and print for output",
                              name);
    }
    return luaL_error(lua, "\"%s\" is not defined; check the spelling, or declare it with `local` above this line",
                      name);
}

void library_replace(lua_State *lua, const char *table, const luaL_Reg *replacements) {
    lua_getglobal(lua, table);
    for (const luaL_Reg *entry = replacements; entry->name; entry++) {
        if (entry->func) {
            lua_getfield(lua, -1, entry->name);
            lua_pushcclosure(lua, entry->func, 1);
        } else {
            lua_pushnil(lua);
        }
        lua_setfield(lua, -2, entry->name);
    }
    lua_pop(lua, 1);
}

int library_open(lua_State *lua) {
    static const luaL_Reg LIBRARIES[] = {{LUA_GNAME, luaopen_base},
                                         {LUA_MATHLIBNAME, luaopen_math},
                                         {LUA_STRLIBNAME, luaopen_string},
                                         {LUA_TABLIBNAME, luaopen_table},
                                         {LUA_UTF8LIBNAME, luaopen_utf8}};
    static const luaL_Reg BASE[] = {{"collectgarbage", idle_collectgarbage},
                                    {"load", text_load},
                                    {"print", collected_print},
                                    {"setmetatable", checked_setmetatable},
                                    {"tostring", plain_tostring},
                                    {"xpcall", checked_xpcall},
                                    {"dofile", NULL},
                                    {"loadfile", NULL},
                                    {"warn", NULL},
                                    {NULL, NULL}};
    static const luaL_Reg MATH[] = {{"random", seeded_random}, {"randomseed", restart_random}, {NULL, NULL}};
    static const luaL_Reg STRING[] = {{"format", plain_format}, {"rep", counted_rep}, {"dump", NULL}, {NULL, NULL}};
    static const luaL_Reg TABLE[] = {{"move", counted_move}, {NULL, NULL}};
    for (int32_t i = 0; i < LENGTH(LIBRARIES); i++)
        luaL_requiref(lua, LIBRARIES[i].name, LIBRARIES[i].func, true);
    library_replace(lua, LUA_GNAME, BASE);
    library_replace(lua, LUA_MATHLIBNAME, MATH);
    library_replace(lua, LUA_STRLIBNAME, STRING);
    library_replace(lua, LUA_TABLIBNAME, TABLE);
    ordering_open(lua);
    patterns_open(lua);
    modules_open(lua, lua_touserdata(lua, 1));

    lua_pushglobaltable(lua);
    lua_newtable(lua);
    lua_pushcfunction(lua, undefined_global);
    lua_setfield(lua, -2, "__index");
    lua_setmetatable(lua, -2);
    return 0;
}
