/* One setting of the DLRM experiment, and the ways to run it. */
#ifndef BENCH_FIGURES_DLRM_RIG_H
#define BENCH_FIGURES_DLRM_RIG_H

#include "figures/dlrm_data.h"

struct dlrm_point {
    uint32_t batch;
    uint32_t queues; /* 0 for the session's */
    uint64_t cache_bytes;
    dlrm_form form; /* of the asynchronous side */
    bool simulated;
};

enum dlrm_way {
    DLRM_SYNCHRONOUS,
    DLRM_ASYNCHRONOUS,
    DLRM_DEVICE_MEMORY,
    DLRM_HOST_STAGED,
    DLRM_READS_ALONE,
    DLRM_COMPUTE_ALONE,
    DLRM_WAYS
};

struct dlrm_rig {
    struct dlrm_data *data;
    struct dlrm_point point;
    uint32_t batches;
    double passes;   /* of the model over each batch; 1 unless it is being balanced */
    double hit_rate; /* of the last synchronous run */
    hr_context *context;
    dlrm_inference engine;
    struct dlrm_runner {
        struct dlrm_rig *rig;
        enum dlrm_way way;
    } runners[DLRM_WAYS];
};

/* Opens a context at that point, runs `body`, and closes the context. */
int dlrm_with_rig(struct dlrm_data *data, struct dlrm_point point,
                  int (*body)(struct dlrm_rig *rig, void *state), void *state);

/* Its runs give thousands of rows a second if `as_rate`, and otherwise milliseconds. */
struct side dlrm_side(struct dlrm_rig *rig, enum dlrm_way way, bool as_rate);

/* One run's rate. NAN for a table in device memory that did not fit. */
int dlrm_rate(struct dlrm_rig *rig, enum dlrm_way way, double *rate);

#endif
