/* A DLRM in a safetensors file, under the names of the reference implementation's state_dict():
 * bot_l.N.weight, bot_l.N.bias, top_l.N.weight, top_l.N.bias, and perhaps emb_l.N.weight. */
#ifndef APPS_DLRM_CHECKPOINT_H
#define APPS_DLRM_CHECKPOINT_H

#include "apps/dlrm/model.h"
#include "apps/dlrm/tables.h"
#include "tensorfile/safetensors.h"

typedef struct dlrm_checkpoint {
    const char *path;
    FILE *file;
    tensor_list tensors;
    bool has_tables;
} dlrm_checkpoint;

/* Reads the MLPs. Close the checkpoint and free the model even if this fails. */
int dlrm_checkpoint_open(dlrm_checkpoint *checkpoint, const char *path, dlrm_model *model);
void dlrm_checkpoint_close(dlrm_checkpoint *checkpoint);

/* Opens the tables where they lie in the file, as a store with hr_open()'s `flags`. */
int dlrm_checkpoint_tables(const dlrm_checkpoint *checkpoint, hr_context *context, unsigned flags,
                           uint64_t cache_bytes, dlrm_tables *tables);

#endif
