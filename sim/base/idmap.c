#include "base/idmap.h"

typedef struct IdSlot {
    int64_t key;
    int32_t index;
    bool used;
} IdSlot;

static IdSlot *slot_for(const IdMap *map, int64_t key) {
    uint32_t mask = map->capacity - 1;
    uint32_t at = (uint32_t)hash_mix((uint64_t)key) & mask;
    while (map->slots[at].used && map->slots[at].key != key)
        at = (at + 1) & mask;
    return &map->slots[at];
}

static void grow(Arena *arena, IdMap *map) {
    IdMap old = *map;
    if (old.capacity > UINT32_MAX / 4)
        arena_exhausted(arena);
    map->capacity = old.capacity ? old.capacity * 2 : 16;
    map->slots = ARENA_NEW(arena, IdSlot, map->capacity);
    for (uint32_t i = 0; i < old.capacity; i++) {
        if (old.slots[i].used)
            *slot_for(map, old.slots[i].key) = old.slots[i];
    }
    arena_release(old.slots);
}

int32_t idmap_get(const IdMap *map, int64_t key) {
    const IdSlot *slot = map->capacity ? slot_for(map, key) : NULL;
    return slot && slot->used ? slot->index : NONE;
}

void idmap_put(Arena *arena, IdMap *map, int64_t key, int32_t index) {
    if (map->count >= map->capacity / 2)
        grow(arena, map);
    IdSlot *slot = slot_for(map, key);
    map->count += !slot->used;
    *slot = (IdSlot){.key = key, .index = index, .used = true};
}
