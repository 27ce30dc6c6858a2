-- Does at random whatever the interface allows, to try the engine where no sensible policy would.
local function meddle(device)
    for tensor, _, _, cost, wait in device:victims() do
        local draw = math.random(40)
        if draw <= 2 and cost < math.huge then
            device:drop(tensor)
        elseif draw <= 4 and wait < math.huge then
            device:swap(tensor)
        elseif draw <= 6 and wait < math.huge then
            device:copy(tensor)
        elseif draw <= 8 then
            device:hold(tensor, draw == 7)
        end
    end
    for tensor in device:swapped() do
        local draw = math.random(20)
        if draw <= 3 then
            device:prefetch(tensor)
        elseif draw == 4 and device:tensor(tensor).droppable then
            device:drop(tensor)
        end
    end
end

return {
    kind = "memory",
    swaps = true,
    parameters = { offload = { default = "none" } },
    on_start = function(device) device:offload(device.parameters.offload) end,
    on_shortage = function(device)
        local tensor, _, _, cost, wait = device:victims()(device)
        if cost < math.huge and (wait == math.huge or math.random(2) == 1) then
            device:drop(tensor)
        else
            device:swap(tensor)
        end
    end,
    after_operator = meddle,
    after_copy = function(device)
        if math.random(8) == 1 then meddle(device) end
    end,
}
