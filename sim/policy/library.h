// The standard library as policies see it: nothing that reaches outside the run, differs between processes or escapes
// the sandbox's limits. All of these run inside sandbox_call.
#pragma once

#include <lauxlib.h>

#include "policy/sandbox.h"

// Its argument is the folder of shipped policies, as light userdata.
int library_open(lua_State *lua);

// Replaces functions of a global table. Each replacement can reach the original, which must have no upvalues.
void library_replace(lua_State *lua, const char *table, const luaL_Reg *replacements);

static inline lua_CFunction library_original(lua_State *lua) {
    return lua_tocfunction(lua, lua_upvalueindex(1));
}

// require.
void modules_open(lua_State *lua, const char *shipped_folder);
// pairs, next and table.sort.
void ordering_open(lua_State *lua);
// string.find, match, gmatch and gsub.
void patterns_open(lua_State *lua);
