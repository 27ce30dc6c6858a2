-- After Capuchin (Peng and others, ASPLOS 2020): where steps repeat, the last one says what this one will need. It runs
-- as `dome` while it learns, when a step departs from the pattern, and where it has measured `dome` to lose less time.
local dome = require("memory/dome")
local foresee = require("lib/foresee")
local Pattern = require("lib/pattern")

local function after_operator(device, op)
    if device.following and not op.beside then
        device.following = device.plan:follow(device, op)
    elseif device.record and not op.beside then
        device.record:record(device, op)
    end
    local mode = device.following and foresee or dome
    mode.after_operator(device, op)
end

local function on_step_end(device, step)
    local record, plan, lost = device.record, device.plan, device:lost()
    if record then
        -- The first step is trusted to repeat. After a departure, a pattern must be seen twice.
        local repeats = step == 0 or record.signature == device.signature
        -- Where dome had to drop tensors twice, chains of recomputation barely fit, and a plan could make them thrash.
        device.plan = repeats and not device.is_cramped and record or false
        device.lost_by_plan = record.signature == device.signature and device.lost_by_plan or 0
        device.signature, device.lost_by_dome = record.signature, lost
    elseif device.gave_up or (device.following and plan.place == #plan.ops) then
        device.lost_by_plan = lost
    else
        device.plan, device.signature = false, false
    end
    dome.on_step_end(device)
    device.following = device.plan and device.lost_by_plan <= device.lost_by_dome
    device.gave_up, device.record = false, not device.following and Pattern.new()
    if device.following then
        device.plan:rewind()
    end
end

-- A plan that has already lost clearly more than a whole step of dome is given up at once, before it can thrash.
local function on_shortage(device, missing)
    if device.following and device:lost() > 1.2 * device.lost_by_dome then
        device.following, device.gave_up = false, true
    end
    (device.following and foresee.release or dome.on_shortage)(device, missing)
end

local function after_copy(device)
    (device.following and foresee.use_idle_links or dome.after_copy)(device)
end

return {
    kind = "memory",
    help = "learns a step's accesses, then swaps and recomputes just in time; dome where steps differ",
    swaps = true,
    learning_steps = 2,
    parameters = dome.parameters,

    on_start = function(device)
        dome.on_start(device)
        device.record, device.plan, device.following, device.signature = Pattern.new(), false, false, false
        device.lost_by_plan, device.lost_by_dome, device.gave_up = 0, 0, false
    end,
    on_shortage = on_shortage,
    after_operator = after_operator,
    after_copy = after_copy,
    on_step_end = on_step_end,
}
