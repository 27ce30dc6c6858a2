// The device's iterators. They allocate nothing, because a policy runs through them at every shortage.
#include <math.h>

#include "base/units.h"
#include "policy/memory_device.h"

enum { NAME_UPVALUE = 2, ITERATOR_UPVALUE };

typedef int32_t NextTensor(const Engine *engine, int32_t device, int32_t after);

// Pushes the next tensor, its bytes and its last use. Returns false at the end.
static bool step(lua_State *lua, const char *method, NextTensor *next, TensorFacts *facts) {
    const MemoryScope *scope = method_scope(lua, method);
    int32_t tensor =
        next(scope->engine, scope->device, lua_isnoneornil(lua, 2) ? NONE : method_tensor(lua, scope, method));
    if (tensor == NONE)
        return false;
    *facts = memory_tensor_facts(scope->engine, scope->device, tensor);
    lua_pushinteger(lua, tensor);
    lua_pushinteger(lua, facts->tensor->bytes);
    lua_pushnumber(lua, units_seconds(facts->last_used_ns));
    return true;
}

static int next_candidate(lua_State *lua) {
    TensorFacts facts;
    if (!step(lua, "candidates", memory_next_candidate, &facts))
        return 0;
    lua_pushnumber(lua, units_seconds(facts.cost_ns));
    lua_pushnumber(lua, units_seconds(facts.requested_ns));
    return 5;
}

static int next_victim(lua_State *lua) {
    TensorFacts facts;
    if (!step(lua, "victims", memory_next_victim, &facts))
        return 0;
    lua_pushnumber(lua, facts.droppable ? units_seconds(facts.cost_ns) : HUGE_VAL);
    lua_pushnumber(lua, facts.swap_ns / 1e9);
    lua_pushboolean(lua, facts.copied);
    return 6;
}

static int next_swapped(lua_State *lua) {
    TensorFacts facts;
    return step(lua, "swapped", memory_next_swapped, &facts) ? 3 : 0;
}

static int next_access(lua_State *lua) {
    static const char *const MODES[] = {
        [USE_READ] = "read", [USE_CREATE] = "create", [USE_WRITE] = "write", [USE_FREE] = "free", [USE_SWEEP] = NULL};
    MemoryScope *scope = method_scope(lua, "accesses");
    if (!scope->op)
        return sandbox_fail(lua, "device:accesses needs an operator; call it from after_operator");
    scope->next_access = lua_isnoneornil(lua, 2) ? 0 : scope->next_access;
    while (scope->next_access < scope->op->task->use_count) {
        const Use *use = &scope->op->uses[scope->next_access++];
        if (!MODES[use->mode])
            continue;
        TensorFacts facts = memory_tensor_facts(scope->engine, scope->device, use->tensor);
        lua_pushinteger(lua, use->tensor);
        lua_pushinteger(lua, facts.tensor->bytes);
        lua_pushstring(lua, MODES[use->mode]);
        lua_pushboolean(lua, facts.alive);
        return 4;
    }
    return 0;
}

static int begin_walk(lua_State *lua) {
    method_scope(lua, lua_tostring(lua, lua_upvalueindex(NAME_UPVALUE)));
    lua_pushvalue(lua, lua_upvalueindex(ITERATOR_UPVALUE));
    lua_pushvalue(lua, 1);
    return 2;
}

void memory_walks_add(lua_State *lua, MemoryScope *scope) {
    static const luaL_Reg WALKS[] = {
        {"accesses", next_access}, {"candidates", next_candidate}, {"swapped", next_swapped}, {"victims", next_victim}};
    for (int32_t i = 0; i < LENGTH(WALKS); i++) {
        lua_pushlightuserdata(lua, scope);
        lua_pushstring(lua, WALKS[i].name);
        lua_pushlightuserdata(lua, scope);
        lua_pushcclosure(lua, WALKS[i].func, 1);
        lua_pushcclosure(lua, begin_walk, ITERATOR_UPVALUE);
        lua_setfield(lua, -2, WALKS[i].name);
    }
}
