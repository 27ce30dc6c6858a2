// Names come from users' files and may hold any bytes, but readers of JSON and HDF5 insist on UTF-8.
#pragma once

#include "base/arena.h"

// Copies `text` with "?" for each byte that is not UTF-8. If it does not fit in `room` bytes (4 or more, the NUL
// included), it is cut between characters and ends with "...". Does not allocate.
void utf8_copy(char *copy, size_t room, const char *text);

// The same in an arena, at most `longest` bytes long. Returns `text` itself if nothing needs to change.
const char *utf8_clean(Arena *arena, const char *text, size_t longest);
