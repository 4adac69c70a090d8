/* Graphs that are read in place: Headrace's own files (docs/graph-format.md), and the .sg and .wsg
 * files of the GAP benchmark suite. */
#ifndef APPS_GRAPH_FORMATS_CSR_FILE_H
#define APPS_GRAPH_FORMATS_CSR_FILE_H

#include "apps/graph/formats/csr.h"

/* Returns 1 and the graph, or 0 if the file is neither kind, and is still unread. Checks all but
 * the edges. Borrows `file` and `name`. Free the graph even if this fails. */
int csr_file_open(FILE *file, const char *name, csr_graph *graph);

/* Hands the bytes of a graph file to `put`, in order. Of `options`, it uses the progress and the
 * folder. */
typedef int csr_writer(void *state, const void *data, size_t bytes);
int csr_file_write(const csr_graph *graph, const csr_options *options, csr_writer *put,
                   void *state);

#endif
