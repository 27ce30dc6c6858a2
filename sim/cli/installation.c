// Where the files that ship with the program are: in the nearest folder above it that has them.
#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

#include "cli/cli.h"

const char *installation_policies(Arena *arena) {
    char folder[PATH_MAX];
    if (!realpath("/proc/self/exe", folder))
        return "policies";
    for (char *slash = NULL; (slash = strrchr(folder, '/'));) {
        *slash = '\0';
        if (access(text_format(arena, "%s/policies/memory", folder), F_OK) == 0)
            return text_format(arena, "%s/policies", folder);
    }
    return "policies";
}
