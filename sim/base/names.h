// Interned strings: each distinct text is stored once and known by a small number.
#pragma once

#include "base/idmap.h"

// 0 is the empty string.
typedef int32_t Name;

typedef struct {
    Arena *arena;
    VEC(const char *) texts;
    IdMap by_hash;
} Names;

Names *names_new(Arena *arena);
Name names_intern(Names *names, const char *text);

// The text stays where it is for as long as the arena lives.
static inline const char *names_text(const Names *names, Name name) {
    return names->texts.items[name];
}

// Equal texts have equal hashes, in every process.
uint64_t names_hash(const char *text);
