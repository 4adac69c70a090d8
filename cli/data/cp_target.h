/* A store that `headrace cp` writes in place: a block device, a layer, or a remote store. */
#ifndef CLI_DATA_CP_TARGET_H
#define CLI_DATA_CP_TARGET_H

#include "headrace/headrace.h"

typedef struct cp_target {
    hr_store *store;
    const char *name;
    struct new_file *new_files; /* those that opening it may have made */
} cp_target;

/* Opens the store with room for `bytes`, and makes it if it is missing. Its files are left no more
 * open than those of the store `source`. Until the target is ended, signals that would end the
 * process abort the context instead. */
int cp_target_open(cp_target *target, hr_context *context, const char *name, const char *source,
                   uint64_t bytes);

/* Cuts the store to `bytes` unless its size is fixed, and makes it durable. */
int cp_target_finish(cp_target *target, uint64_t bytes);

/* Closes it, removes the new files if the copy `failed`, and lets a signal that came take effect.
 * Does nothing to a zeroed target. */
void cp_target_end(cp_target *target, bool failed);

#endif
