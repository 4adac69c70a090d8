/* The measurement of one figure. The trial owns what the figure opens and allocates, and releases
 * it afterwards, so a figure returns at its first error. Calls give 0 or a negative errno, with
 * the cause in hr_last_error(). */
#ifndef BENCH_HARNESS_TRIAL_H
#define BENCH_HARNESS_TRIAL_H

#include <headrace/launch.h>

#include "harness/files.h"
#include "harness/result.h"

#define KIB (UINT64_C(1) << 10)
#define MIB (UINT64_C(1) << 20)
#define GIB (UINT64_C(1) << 30)

#define COUNT_OF(array) ((uint32_t)(sizeof(array) / sizeof((array)[0])))

#define TRY(call)                                                                                  \
    do {                                                                                           \
        int tried = (call);                                                                        \
        if (tried)                                                                                 \
            return tried;                                                                          \
    } while (0)

/* Each figure has a size for each scale. Only results at the full one are comparable. */
enum scale {
    SCALE_FULL,
    SCALE_CPU,
    SCALE_QUICK,
    SCALE_COUNT
};

/* What all the figures of one command share. */
struct session {
    hr_options options; /* the device is resolved, never HR_DEVICE_AUTO */
    const char *folder;
    enum scale scale;
    uint32_t runs;
    uint32_t processors;
    uint32_t engine_threads;
    uint32_t block_sets;      /* opened so far; each draws from a seed of its own */
    struct scratch_file data; /* see trial_data_file() */
};

enum {
    MAX_RESOURCES = 64
};

struct trial {
    struct session *session;
    struct result *result;
    struct resource {
        int (*release)(const struct resource *resource);
        hr_context *context;
        void *object;
        int descriptor;
    } resources[MAX_RESOURCES];
    uint32_t resource_count;
};

/* Measures result->figure, and sets the outcome. */
void trial_run(struct session *session, struct result *result);

/* For a figure that this build or machine cannot measure: `return trial_skip(trial, why);`. */
int trial_skip(struct trial *trial, const char *reason);

bool trial_on_gpu(const struct trial *trial);

/* A context with the session's options. HR_AUTO for `service` keeps the session's choice. */
int trial_context(struct trial *trial, uint64_t cache_bytes, hr_switch service,
                  hr_context **context);
int trial_context_with(struct trial *trial, const hr_options *options, hr_context **context);

/* Opens a store, and fails unless it takes the path that `flags` ask for. With a `key`, notes the
 * store's explanation under it. The store is closed with its context, at the latest. */
int trial_open(struct trial *trial, hr_context *context, const struct scratch_file *file,
               unsigned flags, uint32_t line_bytes, const char *key, hr_store **store);

/* Each takes the address of a pointer. The memory is zeroed and its pages are in place. */
int trial_alloc(struct trial *trial, hr_context *context, hr_memory kind, size_t bytes,
                void *pointer);
int trial_host_alloc(struct trial *trial, size_t bytes, void *pointer);

/* A completion group that only counts. */
int trial_group(struct trial *trial, hr_context *context, hr_group **group);

/* An empty file that lasts as long as the trial, in the session's folder or in memory. */
int trial_file(struct trial *trial, struct scratch_file *file);
int trial_memory_file(struct trial *trial, struct scratch_file *file);

/* Skips the figure unless the session's folder is on a disk that allows O_DIRECT. */
int trial_need_disk(struct trial *trial);

/* The session's read-only file of blocks, made at first use. With HR_DIRECT in `flags` it leaves
 * the page cache; otherwise it enters it. */
int trial_data_file(struct trial *trial, unsigned flags, const struct scratch_file **file);

#endif
