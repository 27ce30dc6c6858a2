#include "engine/droppers.h"

#include "engine/memory_control.h"

static Status drop_oldest(void *context, Engine *engine, int32_t device, int64_t missing_bytes, Error *error) {
    (void)context, (void)missing_bytes;
    int32_t victim = memory_next_candidate(engine, device, NONE);
    for (int32_t i = victim; (i = memory_next_candidate(engine, device, i)) != NONE;) {
        if (memory_tensor_facts(engine, device, i).last_used_ns <
            memory_tensor_facts(engine, device, victim).last_used_ns)
            victim = i;
    }
    return memory_drop(engine, device, victim, error);
}

static Status drop_some(void *dice, Engine *engine, int32_t device, Error *error) {
    for (int32_t i = NONE; (i = memory_next_candidate(engine, device, i)) != NONE;) {
        if (one_in(dice, 3))
            TRY(memory_drop(engine, device, i, error));
    }
    return STATUS_OK;
}

static Status drop_some_when_short(void *dice, Engine *engine, int32_t device, int64_t missing_bytes, Error *error) {
    TRY(drop_oldest(NULL, engine, device, missing_bytes, error));
    return drop_some(dice, engine, device, error);
}

static Status drop_some_after(void *dice, Engine *engine, int32_t device, const OperatorFacts *op, Error *error) {
    (void)op;
    return drop_some(dice, engine, device, error);
}

static Status drop_some_at_end(void *dice, Engine *engine, int32_t device, int32_t step, Error *error) {
    (void)step;
    return drop_some(dice, engine, device, error);
}

MemoryPolicy dropper_lru(void) {
    return (MemoryPolicy){.on_shortage = drop_oldest};
}

MemoryPolicy dropper_random(Dice *dice) {
    return (MemoryPolicy){
        dice, roll(dice, 0, 1), drop_some, drop_some_when_short, drop_some_after, .on_step_end = drop_some_at_end};
}
