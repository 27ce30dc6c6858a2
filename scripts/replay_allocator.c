// Drives the engine's caching allocator for `scripts/accuracy allocator`. Each line of input is one of
//     small ADDRESS BYTES    large ADDRESS BYTES    a free segment of that pool
//     take BYTES                                    prints the block's address
//     give N                                        frees the Nth block taken, from 0
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "engine/allocator.h"

static Status replay(Arena *arena, void *context, Error *error) {
    Allocator *allocator = allocator_new(arena, false, UNLIMITED_BYTES);
    IntVec taken = {0};
    for (char line[128]; fgets(line, sizeof line, context);) {
        char *rest = line + strcspn(line, " ");
        int64_t first = strtoll(rest, &rest, 10);
        if (text_starts(line, "take ") && first > 0) {
            VEC_PUSH(arena, taken, allocator_take(allocator, first, 0));
            printf("%" PRId64 "\n", allocator_block_address(allocator, VEC_LAST(taken)));
        } else if (text_starts(line, "give ") && first >= 0 && first < taken.count && taken.items[first] != NONE) {
            allocator_give_back(allocator, taken.items[first]);
            taken.items[first] = NONE;
        } else if (text_starts(line, "small ") || text_starts(line, "large ")) {
            allocator_add_segment(allocator, first, strtoll(rest, NULL, 10), text_starts(line, "small "));
        } else {
            return FAIL(error, STATUS_BAD_INPUT, "cannot do this: %s", line);
        }
    }
    return STATUS_OK;
}

int main(void) {
    Error error;
    Status status = arena_run(replay, stdin, &error);
    if (status != STATUS_OK)
        fputs(error.message, stderr);
    return (int)status;
}
