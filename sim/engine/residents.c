// What stays in memory between steps. If it does not all fit, a policy that offloads starts with the rest on the host.
#include "engine/state.h"

static int64_t begin_lives(DeviceRun *device) {
    for (int32_t i = 0; i < device->program->tensors.count; i++) {
        device->memory.tensors[i].lives = device_tensor(device, i)->resident;
        device->memory.live_bytes += device_tensor(device, i)->resident ? device_tensor(device, i)->bytes : 0;
    }
    return device->memory.live_bytes;
}

static bool may_start_on_host(const DeviceRun *device, int32_t tensor) {
    return device->memory.swapping && swap_is_allowed(device, tensor);
}

static bool start_on_host(DeviceRun *device, int32_t tensor) {
    if (!swap_host_has_room(device, device_tensor(device, tensor)->bytes, false))
        return false;
    swap_set_clean(device, tensor);
    return true;
}

// Those that must be on the device come first. Returns false, with none placed, if they do not fit.
static bool place_all(Engine *engine, DeviceRun *device) {
    bool fits = true;
    for (int movable = 0; movable < 2; movable++) {
        for (int32_t i = 0; fits && i < device->program->tensors.count; i++) {
            if (device_tensor(device, i)->resident && may_start_on_host(device, i) == movable)
                fits = memory_try_place(device, i) || (movable && start_on_host(device, i));
        }
    }
    for (int32_t i = 0; i < device->program->tensors.count; i++) {
        if (!fits)
            memory_vacate(device, i);
        else if (swap_is_out(device, i))
            swap_leave(engine, device, i);
    }
    return fits;
}

Status residents_start(Engine *engine, DeviceRun *device, Error *error) {
    const MemoryPolicy *policy = engine->policy;
    memory_start(engine, device);
    device->memory.short_op = "what stays in memory between steps";
    device->memory.short_bytes = begin_lives(device);
    bool fits = place_all(engine, device);
    if (fits)
        memory_report(engine, device);
    if (policy && policy->on_start && (fits || policy->swaps))
        TRY(policy->on_start(policy->context, engine, device->index, error));
    if (!fits && !(policy && policy->swaps && place_all(engine, device)))
        return shortage_report(engine, device, SHORTAGE_RESIDENT, error);
    memory_report(engine, device);
    return STATUS_OK;
}
