-- Uses what the second release added for policies, and all that a copy of one of its shipped policies would.
local SHARED = {
    ["lib/swapping"] = { "offload", "start", "note_operator", "SMALLEST_SHARE", "way_back", "release_cheaply" },
    ["lib/foresee"] = { "release", "use_idle_links", "after_operator" },
    ["lib/pattern"] = { "new", "record", "rewind", "follow" },
    ["memory/dome"] = { "parameters", "on_start", "on_shortage", "after_operator", "after_copy", "on_step_end" },
}
for file, names in pairs(SHARED) do
    for _, name in ipairs(names) do
        assert(require(file)[name], file .. " lacks " .. name)
    end
end

return {
    kind = "memory",
    swaps = true,
    clairvoyant = true,
    learning_steps = 0,
    on_start = function(device) device:offload("optimizer") end,
    on_shortage = function(device)
        for tensor, bytes, _, cost, wait, copied in device:victims() do
            print(bytes, cost, wait, copied, device:next_use(tensor), device:neighborhood(tensor))
            print(device:room(), device:live(), device:reserved(), device:layers(), device:rebuild_cost(tensor))
            device:hold(tensor, false)
            device:copy(tensor)
            device:swap(tensor)
        end
    end,
    after_operator = function(device, op)
        for tensor, bytes in device:swapped() do
            print(op.module, op.demand, op.idle, op.beside, device:swapped_bytes(), device:copy_time(bytes))
            device:prefetch(tensor)
        end
        for _, _, mode, alive in device:accesses() do
            print(mode, alive)
        end
    end,
    after_copy = function(device, way) print(way, device:backlog()) end,
    on_step_end = function(device) print(device:lost()) end,
}
