/* Runs batches through a DLRM whose tables are on storage. */
#ifndef APPS_DLRM_INFERENCE_H
#define APPS_DLRM_INFERENCE_H

#include "apps/dlrm/network.h"
#include "apps/dlrm/tables.h"
#include "apps/scan/relay.h"

enum {
    DLRM_MAX_BATCH = 1 << 16
};

/* The inputs of `samples` rows, as dlrm_encode() gives them. */
typedef struct dlrm_inputs {
    int64_t *ids;
    float *dense;
} dlrm_inputs;

typedef struct dlrm_slot {
    uint32_t samples;
    dlrm_inputs host; /* one pinned block, which starts at `ids` */
    dlrm_inputs device;
    void *embeddings;
    float *probabilities; /* pinned */
    void *pass;           /* a recording of the forward pass over a full batch, or NULL */
} dlrm_slot;

/* How a batch's embeddings are fetched. */
typedef struct dlrm_form {
    bool asynchronous; /* beside the computing of earlier batches, and not after it */
    bool prefetches;   /* hr_rows_prefetch() of the next batch follows each gather */
    /* 0 for hr_rows_gather(), whose grid may fill the GPU while it waits. Otherwise the SMs
     * for hr_rows_gather_on(). */
    uint32_t processors;
} dlrm_form;

typedef struct dlrm_feed {
    /* Fills in at most a batch. Returns its samples, 0 after the last, or a negative errno. */
    int (*load)(void *state, uint64_t step, dlrm_inputs inputs);
    int (*deliver)(void *state, uint64_t step, const float *probabilities, uint32_t samples);
    /* For comparisons: if not NULL, fills the slot's embeddings in place of the store. */
    int (*fetch)(void *state, uint64_t step, const dlrm_slot *slot, void *stream);
    void *state;
    /* Forward passes for each batch: 1, or for timing 0 or more. A fraction repeats some rows. */
    double passes;
} dlrm_feed;

typedef struct dlrm_inference {
    hr_context *context;
    dlrm_tables tables;
    uint32_t batch;
    relay line;
    dlrm_network network;
    dlrm_slot slots[RELAY_SLOTS];
} dlrm_inference;

/* The model is copied to the device. Close it even if this fails. */
int dlrm_open(dlrm_inference *engine, hr_context *context, const dlrm_model *model,
              const dlrm_tables *tables, uint32_t batch);
void dlrm_close(dlrm_inference *engine);

/* Tunes the matrix products for the SMs that the form leaves them, loads their kernels, and records
 * the forward pass. */
int dlrm_prepare(dlrm_inference *engine, dlrm_form form);

int dlrm_run(dlrm_inference *engine, dlrm_form form, const dlrm_feed *feed);

#endif
