-- Belady's rule for caches. It knows the future, but ignores sizes and costs, so it is a baseline and no bound.
local swapping = require("lib/swapping")

return {
    kind = "memory",
    help = "releases the tensor whose next use is farthest, by recomputing or by blocking copies",
    clairvoyant = true,
    swaps = true,
    parameters = { offload = swapping.offload },
    on_start = swapping.start,

    on_shortage = function(device)
        local victim, farthest, its_bytes, its_cost, its_wait = nil, -1, 0, 0, 0
        for tensor, bytes, _, cost, wait in device:victims() do
            local distance = device:next_use(tensor)
            if distance > farthest then
                victim, farthest, its_bytes, its_cost, its_wait = tensor, distance, bytes, cost, wait
            end
        end
        -- With no host link described copies take no time, and choosing them would say nothing.
        if its_cost < math.huge and (farthest == math.huge or device:copy_time(its_bytes) == 0) then
            device:drop(victim)
        else
            swapping.release_cheaply(device, victim, its_bytes, its_wait)
        end
    end,
}
