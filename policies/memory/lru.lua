return {
    kind = "memory",
    help = "drops the least recently used tensor, and recomputes it when it is next needed",

    -- Called again for as long as memory is short. Candidates come in id order, so a tie goes to the lowest id.
    on_shortage = function(device)
        local victim, oldest = nil, math.huge
        for tensor, _, last_used in device:candidates() do
            if last_used < oldest then
                victim, oldest = tensor, last_used
            end
        end
        device:drop(victim)
    end,
}
