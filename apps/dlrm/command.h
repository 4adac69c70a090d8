/* headrace dlrm: inference with the dense layers in device memory, and the tables in a store. This
 * header has the parts of the command.
 *
 *     criteo.c -> tables.c -> hr_rows_gather() -> network.c -> probabilities
 *      rows        ids         embeddings          the forward pass
 *
 * inference.c takes batches along that line with apps/scan/relay.h, so that one is fetched while
 * another is computed. The model comes from checkpoint.c, or from a seed. */
#ifndef APPS_DLRM_COMMAND_H
#define APPS_DLRM_COMMAND_H

#include "apps/common/table_input.h"
#include "apps/dlrm/checkpoint.h"
#include "apps/dlrm/inference.h"

typedef struct dlrm_job {
    job work;
    table_input input;
    const char *weights;
    dlrm_hidden hidden[DLRM_MLPS];
    uint64_t width;
    uint64_t seed;
    uint64_t batch;
    uint64_t fetch_processors;
    uint64_t leading;
    bool synchronous;
    bool json;

    criteo_reader reader;
    dlrm_checkpoint checkpoint;
    temporary generated; /* open if the tables are random */
    dlrm_model model;
    dlrm_tables tables;
    dlrm_inference engine;
    double seconds;
} dlrm_job;

int dlrm_main(int argc, char **argv);

/* Gets the model and its tables from where the options say. Close them even if this fails. */
int dlrm_job_open_model(dlrm_job *run);
void dlrm_job_close_model(dlrm_job *run);

/* Says if the model was random, and prints the JSON if that was asked for. */
int dlrm_job_report(const dlrm_job *run);

#endif
