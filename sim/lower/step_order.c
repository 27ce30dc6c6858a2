// A dynamic model's steps do not come in a cycle, and a policy must not be able to learn one. So after its first pass
// through the trace, a long run shuffles each further pass.
#include "base/random.h"
#include "lower/lowering.h"

// Of the operators' names and the sizes that they touch, but not their times.
static uint64_t hash_graph(const Program *program, const Round *round) {
    const Body *body = VEC_LAST(*round).body;
    TaskVec tasks = body->tasks[COMPUTE_LANE];
    uint64_t hash = 0;
    for (const Task *task = tasks.items; task < tasks.items + tasks.count; task++) {
        if (!(task->flags & TASK_IS_OPERATOR))
            continue;
        hash = hash_mix(hash + 1 + names_hash(task->name));
        for (int32_t i = 0; i < task->use_count; i++) {
            const Use *use = &body->uses.items[task->first_use + i];
            hash += use_touches(use) ? hash_mix((uint64_t)program->tensors.items[use->tensor].bytes) : 0;
        }
    }
    return hash;
}

static bool graphs_differ(const Program *program) {
    uint64_t first = hash_graph(program, program->rounds.items);
    for (int32_t i = 1; i < program->rounds.count; i++) {
        if (hash_graph(program, &program->rounds.items[i]) != first)
            return true;
    }
    return false;
}

const int32_t *step_order_draw(const Lowering *lowering) {
    const Plan *plan = lowering->plan;
    const Program *program = lowering->job->devices.items[0].program;
    int32_t count = program->rounds.count;
    int32_t rounds = lowering->job->rounds;
    if (rounds <= count || !(plan->step_order == ORDER_AUTO ? plan->needs_dataflow && graphs_differ(program)
                                                            : plan->step_order == ORDER_RANDOM))
        return NULL;
    int32_t *order = ARENA_NEW(lowering->arena, int32_t, rounds + count);
    for (int32_t first = 0; first < rounds; first += count) {
        // Fisher and Yates's shuffle, from the inside out.
        for (int32_t i = 0; i < count; i++) {
            RandomKey key = {plan->seed, PURPOSE_STEP_ORDER, 0, first, i};
            int32_t place = first == 0 ? i : (int32_t)(random_uniform(key) * (i + 1));
            order[first + i] = order[first + place];
            order[first + place] = i;
        }
    }
    return order;
}
