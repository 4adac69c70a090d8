/* What follows each edge's target. Graph files store these numbers, and kernels use them. */
#ifndef APPS_GRAPH_FORMATS_CSR_WEIGHTS_H
#define APPS_GRAPH_FORMATS_CSR_WEIGHTS_H

typedef enum csr_weights {
    CSR_UNWEIGHTED,
    CSR_INT32,
    CSR_FLOAT32,
    CSR_FLOAT64,
    CSR_WEIGHT_KINDS
} csr_weights;

enum {
    CSR_MAX_EDGE_WORDS = 3
};

#endif
