-- After DELTA (Tang and others, 2022): one rule picks the tensor, and another how it goes.
local swapping = require("lib/swapping")

return {
    kind = "memory",
    help = "releases the largest and stalest tensor, by the cheaper of recomputing and blocking copies (DELTA)",
    swaps = true,
    parameters = { offload = swapping.offload },
    on_start = swapping.start,

    on_shortage = function(device)
        local now = device:now() + 1e-9
        local victim, highest, its_bytes, its_wait = nil, -1, 0, 0
        for tensor, bytes, last_used, _, wait in device:victims() do
            local score = bytes * (now - last_used)
            if score > highest then
                victim, highest, its_bytes, its_wait = tensor, score, bytes, wait
            end
        end
        swapping.release_cheaply(device, victim, its_bytes, its_wait)
    end,
}
