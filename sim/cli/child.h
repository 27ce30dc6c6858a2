// Runs the user's command, and waits for it.
#pragma once

#include "base/text.h"

typedef struct {
    TextVec words;
    TextVec settings;      // NAME=value, over our own environment
    bool prints_to_stderr; // so that our stdout holds only JSON
} ChildRequest;

typedef struct {
    int status;       // as a shell gives it: 128 + N after signal N
    int signal;       // that ended it, or 0
    int interruption; // the signal that we got meanwhile and passed on, or 0
} ChildEnd;

// Signals that would end us wait until the arena goes, so that whatever it holds is cleaned up first.
void child_hold_signals(Arena *arena);
Status child_run(Arena *arena, const ChildRequest *request, ChildEnd *end, Error *error);
