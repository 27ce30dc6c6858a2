return {
    kind = "memory",
    help = "uses every hook and method of the first release",
    parameters = { smallest = { default = 0, unit = "bytes", min = 0, help = "smaller tensors stay" } },
    on_start = function(device) device.last = "" end,
    on_shortage = function(device, missing_bytes)
        for tensor, bytes, last_used, cost in device:candidates() do
            if bytes >= device.parameters.smallest then
                if device.id == 0 and device:step() == 0 then
                    print(string.format("%s %d %.3f %.3f %.3f %d %d", device:tensor(tensor).name, missing_bytes,
                        last_used, cost, device:now(), device:allocated(), device:capacity()))
                end
                device:drop(tensor)
                return
            end
        end
    end,
    after_operator = function(device, op)
        device.last = string.format("%s %s %d %d %.3f", op.name, op.phase, op.layer, op.microbatch, op.duration)
    end,
    on_step_end = function(device, step)
        if device.id == 1 then print(step .. " " .. device.last) end
    end,
}
