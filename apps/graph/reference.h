/* The graph algorithms as a textbook has them, on one CPU thread with the edges in memory. They
 * share no code with the kernels, whose results they check. */
#ifndef APPS_GRAPH_REFERENCE_H
#define APPS_GRAPH_REFERENCE_H

#include "apps/graph/run.h"

typedef struct graph_answer {
    double *values; /* as from graph_run_results() */
    double *slack;  /* by how much rounding may make each differ */
} graph_answer;

/* `words` are all the edges, with targets in range. Free the answer even if this fails. */
int reference_solve(const csr_graph *csr, const uint32_t *words, const graph_task *task,
                    graph_answer *answer);
void reference_free(graph_answer *answer);

/* -EBADMSG, naming the first vertex, unless the results agree with the answer. */
int reference_compare(const csr_graph *csr, const graph_answer *answer, const double *results);

/* All three, with the edges read from the graph's file. */
int reference_verify(const csr_graph *csr, const graph_task *task, const double *results);

#endif
