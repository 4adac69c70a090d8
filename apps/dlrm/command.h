/* The parts of headrace dlrm. */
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

/* Gets the model and its tables from where the options say. Close them even if this fails. */
int dlrm_job_open_model(dlrm_job *run);
void dlrm_job_close_model(dlrm_job *run);

/* Fails in a build that cannot write JSON. */
int dlrm_job_check_json(void);

/* Says if the model was random, and prints the JSON if that was asked for. */
int dlrm_job_report(const dlrm_job *run);

#endif
