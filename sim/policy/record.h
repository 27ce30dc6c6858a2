// Setting the fields of the Lua table on top of the stack, in the units that policies see.
#pragma once

#include <lua.h>
#include <stdbool.h>

#include "base/units.h"

static inline void record_set_text(lua_State *lua, const char *key, const char *text) {
    lua_pushstring(lua, text);
    lua_setfield(lua, -2, key);
}

static inline void record_set_integer(lua_State *lua, const char *key, int64_t value) {
    lua_pushinteger(lua, value);
    lua_setfield(lua, -2, key);
}

static inline void record_set_boolean(lua_State *lua, const char *key, bool value) {
    lua_pushboolean(lua, value);
    lua_setfield(lua, -2, key);
}

static inline void record_set_seconds(lua_State *lua, const char *key, int64_t time_ns) {
    lua_pushnumber(lua, units_seconds(time_ns));
    lua_setfield(lua, -2, key);
}
