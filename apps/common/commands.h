/* The program's commands. Each takes its own name in argv[0], and returns the exit status. */
#ifndef APPS_COMMON_COMMANDS_H
#define APPS_COMMON_COMMANDS_H

#include "apps/common/options.h"

int cp_main(int argc, char **argv);
int doctor_main(int argc, char **argv);
int gather_main(int argc, char **argv);
int graph_main(int argc, char **argv);
int pool_main(int argc, char **argv);
int volume_main(int argc, char **argv);
int report_main(int argc, char **argv);
int dlrm_main(int argc, char **argv);
int kmeans_main(int argc, char **argv);
int matvec_main(int argc, char **argv);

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
