#include "base/names.h"

#include <string.h>

#include "base/text.h"

// Eight bytes at a time, because kernel names run to kilobytes.
uint64_t names_hash(const char *text) {
    size_t length = strlen(text);
    uint64_t hash = length;
    for (size_t at = 0; at < length; at += sizeof hash) {
        uint64_t word = 0;
        memcpy(&word, text + at, MIN(sizeof word, length - at));
        hash = hash_mix(hash ^ word);
    }
    return hash;
}

Names *names_new(Arena *arena) {
    Names *names = ARENA_NEW(arena, Names, 1);
    names->arena = arena;
    names_intern(names, "");
    return names;
}

Name names_intern(Names *names, const char *text) {
    uint64_t key = names_hash(text);
    // Texts whose hashes collide take the following keys.
    for (Name name = 0; (name = idmap_get(&names->by_hash, (int64_t)key)) != NONE; key++) {
        if (text_equal(names_text(names, name), text))
            return name;
    }
    VEC_PUSH(names->arena, names->texts, text_copy(names->arena, text));
    idmap_put(names->arena, &names->by_hash, (int64_t)key, names->texts.count - 1);
    return names->texts.count - 1;
}
