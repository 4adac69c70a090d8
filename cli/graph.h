/* What the algorithms of `headrace graph` share: options, and the way from a file to a graph that
 * kernels can read. */
#ifndef CLI_GRAPH_H
#define CLI_GRAPH_H

#include "job.h"
#include "workloads/graph.h"

typedef struct graph_job {
    job work;
    csr_graph csr;
    device_graph graph;
} graph_job;

typedef struct graph_algorithm {
    const char *name;
    const char *usage;
    const char *about;
    option_spec option; /* its own option, if that has a name */
    /* Computes, writes the output, and calls job_finish(). */
    int (*run)(graph_job *run, const void *state);
    const void *state;
} graph_algorithm;

/* Parses the command line, loads the graph and runs the algorithm. Gives the exit status. */
int graph_run(const graph_algorithm *algorithm, int argc, char **argv);

#endif
