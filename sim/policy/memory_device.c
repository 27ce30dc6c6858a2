#include "policy/memory_device.h"

#include <lauxlib.h>
#include <math.h>

#include "engine/memory_control.h"
#include "policy/record.h"

enum { SCOPE_UPVALUE = 1, ITERATOR_UPVALUE };

// The scope, once the first argument is known to be its device.
static const MemoryScope *scope_of(lua_State *lua, const char *method) {
    const MemoryScope *scope = lua_touserdata(lua, lua_upvalueindex(SCOPE_UPVALUE));
    if (!scope->table)
        sandbox_fail(lua, "device:%s works only while a hook runs; call it from one", method);
    if (lua_topointer(lua, 1) == scope->table)
        return scope;
    if (luaL_getmetafield(lua, 1, "__name") != LUA_TNIL && text_equal(sandbox_display(lua, -1, NULL), "device"))
        sandbox_fail(lua, "device:%s was called on another device's table; this hook may use only that of device %d",
                     method, scope->device);
    sandbox_fail(lua, "%s needs its device; write device:%s(...) with a colon", method, method);
    return scope;
}

// The second argument.
static int32_t tensor_of(lua_State *lua, const MemoryScope *scope, const char *method) {
    int is_whole = false;
    lua_Integer tensor = lua_tointegerx(lua, 2, &is_whole);
    if (!is_whole || tensor < 0 || tensor >= memory_tensor_count(scope->engine, scope->device))
        sandbox_fail(lua, "device:%s got %.80s, which is no tensor's id; give it one from device:candidates()", method,
                     lua_isnone(lua, 2) ? "nothing" : sandbox_display(lua, 2, NULL));
    return (int32_t)tensor;
}

static int next_candidate(lua_State *lua) {
    const MemoryScope *scope = scope_of(lua, "candidates");
    int32_t after = lua_isnoneornil(lua, 2) ? NONE : tensor_of(lua, scope, "candidates");
    int32_t tensor = memory_next_candidate(scope->engine, scope->device, after);
    if (tensor == NONE)
        return 0;
    TensorFacts facts = memory_tensor_facts(scope->engine, scope->device, tensor);
    lua_pushinteger(lua, tensor);
    lua_pushinteger(lua, facts.tensor->bytes);
    lua_pushnumber(lua, units_seconds(facts.last_used_ns));
    lua_pushnumber(lua, units_seconds(facts.cost_ns));
    return 4;
}

static int device_candidates(lua_State *lua) {
    scope_of(lua, "candidates");
    lua_pushvalue(lua, lua_upvalueindex(ITERATOR_UPVALUE));
    lua_pushvalue(lua, 1);
    return 2;
}

static int device_drop(lua_State *lua) {
    const MemoryScope *scope = scope_of(lua, "drop");
    Error error;
    if (memory_drop(scope->engine, scope->device, tensor_of(lua, scope, "drop"), &error) != STATUS_OK)
        return sandbox_fail(lua, "%s", error.message);
    return 0;
}

static int device_tensor(lua_State *lua) {
    const MemoryScope *scope = scope_of(lua, "tensor");
    TensorFacts facts = memory_tensor_facts(scope->engine, scope->device, tensor_of(lua, scope, "tensor"));
    lua_createtable(lua, 0, 8);
    record_set_text(lua, "name", facts.tensor->name);
    record_set_text(lua, "kind", TENSOR_KIND_NAMES[facts.tensor->kind]);
    record_set_integer(lua, "layer", facts.tensor->layer);
    record_set_integer(lua, "bytes", facts.tensor->bytes);
    record_set_boolean(lua, "resident", facts.resident);
    record_set_boolean(lua, "droppable", facts.droppable);
    record_set_seconds(lua, "last_used", facts.last_used_ns);
    record_set_seconds(lua, "cost", facts.cost_ns);
    return 1;
}

static int device_now(lua_State *lua) {
    lua_pushnumber(lua, units_seconds(engine_now_ns(scope_of(lua, "now")->engine)));
    return 1;
}

static int device_step(lua_State *lua) {
    lua_pushinteger(lua, engine_step(scope_of(lua, "step")->engine));
    return 1;
}

static int device_allocated(lua_State *lua) {
    const MemoryScope *scope = scope_of(lua, "allocated");
    lua_pushinteger(lua, memory_allocated_bytes(scope->engine, scope->device));
    return 1;
}

static int device_capacity(lua_State *lua) {
    const MemoryScope *scope = scope_of(lua, "capacity");
    int64_t bytes = memory_capacity_bytes(scope->engine, scope->device);
    if (bytes == UNLIMITED_BYTES)
        lua_pushnumber(lua, HUGE_VAL);
    else
        lua_pushinteger(lua, bytes);
    return 1;
}

void memory_device_push(lua_State *lua, const Policy *policy, MemoryScope *scope) {
    static const luaL_Reg METHODS[] = {{"allocated", device_allocated},
                                       {"candidates", device_candidates},
                                       {"capacity", device_capacity},
                                       {"drop", device_drop},
                                       {"now", device_now},
                                       {"step", device_step},
                                       {"tensor", device_tensor},
                                       {NULL, NULL}};
    lua_newtable(lua);
    record_set_integer(lua, "id", scope->device);
    parameters_push(lua, policy);
    lua_setfield(lua, -2, "parameters");
    if (luaL_newmetatable(lua, "device")) {
        lua_newtable(lua);
        lua_pushlightuserdata(lua, scope);
        lua_pushlightuserdata(lua, scope);
        lua_pushcclosure(lua, next_candidate, SCOPE_UPVALUE);
        luaL_setfuncs(lua, METHODS, ITERATOR_UPVALUE);
        lua_setfield(lua, -2, "__index");
    }
    lua_setmetatable(lua, -2);
}
