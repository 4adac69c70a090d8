/* Lloyd's k-means over a matrix on storage. Distances are floats, and sums are doubles. */
#ifndef APPS_SCAN_KMEANS_H
#define APPS_SCAN_KMEANS_H

#include "apps/scan/scan.h"
#include "apps/scan/scan_kernels.h"

enum {
    KMEANS_MAX_CLUSTERS = 1 << 24
};

typedef struct kmeans {
    scan pass;
    uint32_t clusters;
    float *centres; /* [cluster][column], in host memory. Fill them in before the first pass. */
    double *totals; /* of the last pass: [cluster][columns + KMEANS_EXTRAS] */
    double inertia; /* of the last pass: the sum of the rows' squared distances */
    /* The rest is private. */
    kmeans_arguments call;
    char *device_state; /* the kernel's centres, totals and bad row, */
    char *host_state;   /* and their image in pinned memory */
    float *converted;
    bool labelled;
} kmeans;

/* Close it even if this fails. */
int kmeans_open(kmeans *run, hr_context *context, const number_matrix *matrix, uint32_t clusters,
                uint64_t chunk_bytes);
void kmeans_close(kmeans *run);

/* Chooses the centres by k-means++, among a sample of the rows. */
int kmeans_seed(kmeans *run, uint64_t seed);

/* Gives each row to its nearest centre, and sets the totals. `labels` gets an int32_t for each row,
 * if it has a function. Fails, naming the row, where a distance is not finite. */
int kmeans_pass(kmeans *run, scan_form form, scan_sink labels);

/* Moves each centre to the mean of its rows, and returns whether any moved. An empty one stays. */
bool kmeans_move(kmeans *run);

#endif
