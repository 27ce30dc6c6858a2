// The `device` table that a memory policy's hooks receive, and its methods. These functions run inside Lua.
#pragma once

#include "policy/host.h"

// Whom the running hook serves.
typedef struct {
    Engine *engine;
    int32_t device;
    const void *table; // the identity of the device's table; NULL between hooks
} MemoryScope;

// Pushes a new table for the scope's device. The methods borrow `scope`.
void memory_device_push(lua_State *lua, const Policy *policy, MemoryScope *scope);
