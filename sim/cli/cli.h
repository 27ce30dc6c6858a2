// The command line: a file for each command, and what they share.
#pragma once

#include "base/json.h"
#include "trace/trace.h"

typedef struct {
    TextVec files, settings;
    const char *output, *timeline, *cluster, *batch;
    bool json, help;
} Arguments;

typedef struct {
    const char *name, *purpose;
    const char *usage;   // after the name
    const char *flags;   // the help for them
    const char *letters; // of the options that it takes, as arguments.c codes them
    bool takes_files;
    // Prints its answer. A failure is left for main to print, except for STATUS_DOES_NOT_FIT, which is an answer.
    Status (*run)(Arena *arena, const Arguments *arguments, Error *error);
} Command;

extern const Command RUN_COMMAND, IMPORT_COMMAND, INFO_COMMAND, LIST_COMMAND;

// arguments.c: `words` begin with the command's name.
Status arguments_parse(Arena *arena, const Command *command, int count, char **words, Arguments *arguments,
                       Error *error);

// print.c. Users' text is shown as text: JSON is valid UTF-8, and prose has no terminal control codes.
void print_json(Arena *arena, const cJSON *json);
void print_text(const char *text);
void print_failure(const char *message, bool as_json);

// interrupt.c: a signal that ends the command removes its unfinished files first, for as long as the arena lives.
void interrupt_guard(Arena *arena, const Arguments *arguments);

// installation.c: the folder of the shipped policies.
const char *installation_policies(Arena *arena);

// info.c
void info_print(Arena *arena, const Trace *trace, bool as_json);
