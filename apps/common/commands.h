/* Choosing a command by its name. Each takes that name in argv[0], and returns the exit status. */
#ifndef APPS_COMMON_COMMANDS_H
#define APPS_COMMON_COMMANDS_H

#include "apps/common/options.h"

typedef struct subcommand {
    const char *name;
    const char *help;
    int (*run)(int argc, char **argv);
} subcommand;

/* Runs the command that the first word of argv names, out of a table that ends with no name.
 * Options before that word are handed on, as if they stood after it. */
int commands_dispatch(const char *name, const char *about, const subcommand *commands, int argc,
                      char **argv);

#endif
