-- Dynamic Tensor Rematerialization (Kirisame and others, ICLR 2021), with its union-find estimate of cost.
return {
    kind = "memory",
    help = "drops the tensor with the least cost of recomputing for its size and staleness (DTR)",

    on_shortage = function(device)
        -- A nanosecond more, so that a tensor that was just used has a score too.
        local now = device:now() + 1e-9
        local victim, lowest = nil, math.huge
        for tensor, bytes, _, cost, requested in device:candidates() do
            local gain = bytes * (now - requested)
            -- Dropped neighbours only add to its own cost, so most candidates need no more than this test.
            if cost <= lowest * gain then
                local score = device:neighborhood(tensor) / gain
                if score < lowest then
                    victim, lowest = tensor, score
                end
            end
        end
        device:drop(victim)
    end,
}
