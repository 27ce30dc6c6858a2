local swapping = require("lib/swapping")

return {
    kind = "memory",
    help = "copies the least recently used tensor to the host, and back when it is needed; both copies block",
    swaps = true,
    parameters = { offload = swapping.offload },
    on_start = swapping.start,

    on_shortage = function(device)
        local victim, oldest = nil, math.huge
        for tensor, _, last_used, _, wait in device:victims() do
            if last_used < oldest and wait < math.huge then
                victim, oldest = tensor, last_used
            end
        end
        if victim then
            device:swap(victim)
        end
    end,
}
