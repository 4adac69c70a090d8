/* A graph in compressed sparse rows, with its edges in a file. Vertices are numbered from 0 in the
 * order of their ids. Memory grows with the vertices, never with the edges. */
#ifndef FORMATS_CSR_H
#define FORMATS_CSR_H

#include "formats/edges.h"
#include "formats/files.h"

typedef struct csr_graph {
    uint32_t vertex_count;
    uint64_t edge_count;
    uint64_t *ids;     /* ascending; NULL if they are 1 to vertex_count */
    uint64_t *offsets; /* vertex v has the edges from offsets[v] up to offsets[v + 1] */
    temporary targets; /* a uint32_t for each edge; those of a vertex are in the input's order */
} csr_graph;

typedef struct csr_options {
    bool undirected;       /* add the reverse of each edge that is not a loop */
    uint64_t memory_bytes; /* for sorting the edges */
    const char *folder;    /* as for temporary_open() */
    uint64_t input_bytes;  /* for the progress of reading, or 0 if unknown */
    void (*progress)(const char *step, uint64_t done, uint64_t total); /* or NULL */
} csr_options;

/* Reads all the edges. Free the graph even if this fails. */
int csr_build(edge_reader *reader, const csr_options *options, csr_graph *graph);
void csr_free(csr_graph *graph);

/* From a vertex's number to its id in the file, and back. */
uint64_t csr_id_of(const csr_graph *graph, uint32_t vertex);
bool csr_find(const csr_graph *graph, uint64_t id, uint32_t *vertex);

#endif
