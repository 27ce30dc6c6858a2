#include "base/vec.h"

#include <stdlib.h>

void *vec_grow(Arena *arena, void *items, int32_t *capacity, size_t item_size) {
    if (*capacity > INT32_MAX / 2)
        arena_exhausted(arena);
    *capacity = *capacity < 4 ? 4 : *capacity * 2;
    return arena_resize(arena, items, (size_t)*capacity, item_size);
}

void array_sort(void *items, size_t count, size_t item_size, int (*compare)(const void *, const void *)) {
    if (count > 1)
        qsort(items, count, item_size, compare);
}

int32_t *indices_new(Arena *arena, int32_t count) {
    int32_t *indices = ARENA_NEW(arena, int32_t, count);
    for (int32_t i = 0; i < count; i++)
        indices[i] = NONE;
    return indices;
}
