// What bringing a tensor back would take, from the operators that have run. Lost tensors (dropped, or past their last
// use) that touch each other form groups with a summed cost, which are never split: the approximation of Dynamic Tensor
// Rematerialization (Kirisame and others, ICLR 2021).
#include "engine/memory_control.h"
#include "engine/state.h"

typedef struct {
    int32_t tensor, next;
    bool is_source;
} Edge;

typedef struct {
    int32_t parent;
    int64_t cost_ns, visit;
} Group;

typedef struct {
    int32_t first_edge;
    int32_t group; // a fresh one while the tensor is there, so that losing it allocates nothing
    bool is_lost;
    int64_t visit;
} Kin;

struct Ancestry {
    Kin *kin;
    VEC(Edge) edges;
    VEC(Group) groups;
    int32_t *stack;
    int64_t visit;
};

Ancestry *ancestry_new(Arena *arena, int32_t tensor_count) {
    Ancestry *ancestry = ARENA_NEW(arena, Ancestry, 1);
    ancestry->kin = ARENA_NEW(arena, Kin, tensor_count);
    ancestry->stack = ARENA_NEW(arena, int32_t, tensor_count);
    return ancestry;
}

void ancestry_clear(Ancestry *ancestry) {
    ancestry->edges.count = ancestry->groups.count = 0;
}

static void give_group(const Engine *engine, Ancestry *ancestry, int32_t tensor) {
    ancestry->kin[tensor].is_lost = false;
    ancestry->kin[tensor].group = ancestry->groups.count;
    VEC_PUSH(engine->arena, ancestry->groups, (Group){ancestry->groups.count, 0, 0});
}

static void add_edge(const Engine *engine, Ancestry *ancestry, int32_t from, int32_t to, bool is_source) {
    VEC_PUSH(engine->arena, ancestry->edges, (Edge){to, ancestry->kin[from].first_edge, is_source});
    ancestry->kin[from].first_edge = ancestry->edges.count - 1;
}

void ancestry_add_task(Engine *engine, const LaneRun *lane) {
    Ancestry *ancestry = lane->device->memory.ancestry;
    for (int32_t i = 0; i < lane->task->use_count; i++) {
        const Use *made = lane_use(lane, lane->task, i);
        if (made->makes == NONE)
            continue;
        if (made->mode == USE_CREATE) {
            ancestry->kin[made->tensor].first_edge = NONE;
            give_group(engine, ancestry, made->tensor);
        }
        for (int32_t j = 0; j < lane->task->use_count; j++) {
            const Use *source = lane_use(lane, lane->task, j);
            if (source->mode != USE_READ || source->needs == NONE)
                continue;
            add_edge(engine, ancestry, made->tensor, source->tensor, true);
            add_edge(engine, ancestry, source->tensor, made->tensor, false);
        }
    }
}

static Group *root_of(const Ancestry *ancestry, int32_t tensor) {
    Group *groups = ancestry->groups.items;
    int32_t group = ancestry->kin[tensor].group;
    for (; groups[group].parent != group; group = groups[group].parent)
        groups[group].parent = groups[groups[group].parent].parent;
    return &groups[group];
}

static const Edge *edge_at(const Ancestry *ancestry, int32_t index) {
    return index == NONE ? NULL : &ancestry->edges.items[index];
}

static const Edge *first_edge(const Ancestry *ancestry, int32_t tensor) {
    return edge_at(ancestry, ancestry->kin[tensor].first_edge);
}

void ancestry_lose(DeviceRun *device, int32_t tensor) {
    Ancestry *ancestry = device->memory.ancestry;
    if (ancestry->kin[tensor].is_lost)
        return;
    ancestry->kin[tensor].is_lost = true;
    root_of(ancestry, tensor)->cost_ns = device->memory.tensors[tensor].cost_ns;
    for (const Edge *edge = first_edge(ancestry, tensor); edge; edge = edge_at(ancestry, edge->next)) {
        if (!ancestry->kin[edge->tensor].is_lost)
            continue;
        Group *own = root_of(ancestry, tensor);
        Group *other = root_of(ancestry, edge->tensor);
        other->cost_ns += own != other ? own->cost_ns : 0;
        own->parent = other->parent;
    }
}

void ancestry_regain(Engine *engine, DeviceRun *device, int32_t tensor) {
    Ancestry *ancestry = device->memory.ancestry;
    if (!ancestry->kin[tensor].is_lost)
        return;
    root_of(ancestry, tensor)->cost_ns -= device->memory.tensors[tensor].cost_ns;
    give_group(engine, ancestry, tensor);
}

int64_t memory_neighborhood_ns(Engine *engine, int32_t device, int32_t tensor) {
    const Memory *memory = &engine->devices[device].memory;
    Ancestry *ancestry = memory->ancestry;
    int64_t cost_ns = memory->tensors[tensor].cost_ns;
    ancestry->visit++;
    for (const Edge *edge = first_edge(ancestry, tensor); edge; edge = edge_at(ancestry, edge->next)) {
        Group *group = ancestry->kin[edge->tensor].is_lost ? root_of(ancestry, edge->tensor) : NULL;
        if (group && group->visit != ancestry->visit) {
            group->visit = ancestry->visit;
            cost_ns += group->cost_ns;
        }
    }
    return cost_ns;
}

Rebuilding memory_rebuilding(Engine *engine, int32_t device, int32_t tensor) {
    const DeviceRun *owner = &engine->devices[device];
    Ancestry *ancestry = owner->memory.ancestry;
    Rebuilding rebuilding = {0};
    ancestry->kin[tensor].visit = ++ancestry->visit;
    ancestry->stack[0] = tensor;
    for (int32_t depth = 1; depth > 0;) {
        int32_t made = ancestry->stack[--depth];
        rebuilding.compute_ns += owner->memory.tensors[made].cost_ns;
        for (const Edge *edge = first_edge(ancestry, made); edge; edge = edge_at(ancestry, edge->next)) {
            Kin *source = &ancestry->kin[edge->tensor];
            if (!edge->is_source || source->visit == ancestry->visit)
                continue;
            source->visit = ancestry->visit;
            if (source->is_lost)
                ancestry->stack[depth++] = edge->tensor;
            else if (swap_is_out(owner, edge->tensor))
                rebuilding.reload_bytes += device_tensor(owner, edge->tensor)->bytes;
        }
    }
    return rebuilding;
}
