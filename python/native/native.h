/* What the Python package calls through ctypes. It is private to the package, and changes with it.
 *
 * It exists so that Python mirrors none of the library's structures, and so that no thread, signal
 * handler or finalizer can free what a call is using. Calls return 0 or a negative errno, with the
 * cause in hr_last_error(). */
#ifndef PYTHON_NATIVE_H
#define PYTHON_NATIVE_H

#include <pthread.h>
#include <sys/types.h>

#include "headrace/files.h"
#include "headrace/hold.h"
#include "headrace/rows.h"
#include "headrace/snapshot.h"

/* What the process may use of the machine, within its container's limits. */
HR_API uint32_t native_core_count(void);
HR_API uint64_t native_memory_bytes(void);
HR_API int native_has_gpudirect(void);

/* ---- Caches and stores ---------------------------------------------------------------------- */

enum {
    NATIVE_MESSAGE_BYTES = 8192
};

/* Closing leaves these two structures in place, so that later calls can return -EBADF. Python owns
 * their memory, which starts as zeros. */
typedef struct native_cache {
    hr_context *context;
    void *scratch;
    pid_t process;
    pthread_rwlock_t use;     /* calls read-lock it; opening and closing write-lock it */
    pthread_mutex_t checking; /* for its stores' failures */
} native_cache;

typedef struct native_store {
    native_cache *cache;
    hr_store *store;
    uint64_t row_bytes;
    hr_decoding decoding; /* unless its size is 0. The store owns its scales and its parts. */
    const struct native_catalog *catalog; /* that described it, or NULL */
    uint64_t failures; /* that hr_store_check() has given. The last one follows. */
    int failure;
    char failure_message[NATIVE_MESSAGE_BYTES];
} native_store;

HR_API size_t native_cache_bytes(void);
HR_API size_t native_store_bytes(void);

/* Keeps the cache and the store, which may be NULL, open until native_leave(). */
int native_enter(native_cache *cache, const native_store *store);
int native_leave(native_cache *cache, int status);

/* The body of a function that makes one call between those two. */
#define NATIVE_RETURN(cache, store, call)                                                          \
    int entered = native_enter(cache, store);                                                      \
    return entered ? entered : native_leave(cache, call)

/* hr_store_check(), for a caller that has entered. `*seen` becomes its count of failures. */
int native_take_failure(native_store *store, uint64_t *seen);

/* The same, but also fails if another thread has taken a failure since the count was `seen`. That
 * one may have been the caller's, whose zeroed rows must not pass for data. */
int native_failure_since(native_store *store, uint64_t seen);

/* With `small_queues`, it pins next to nothing for kernels' reads and writes. */
HR_API int native_cache_open(native_cache *cache, int device, uint64_t bytes, uint64_t host_bytes,
                             uint64_t pinned_bytes, uint32_t policy, uint32_t timeout_ms,
                             uint32_t engine_threads, bool small_queues);
HR_API int native_cache_close(native_cache *cache);
HR_API int native_cache_describe(native_cache *cache, int *device, uint32_t *processors, char *name,
                                 size_t size);
HR_API int native_check_unowned(native_cache *cache);
HR_API int native_drain(native_cache *cache, void *stream);
HR_API int native_abort(native_cache *cache);

/* Replaces the cache's one block of device memory, which is freed with the cache. */
HR_API int native_scratch(native_cache *cache, size_t bytes, void **memory);
HR_API int native_memcpy(native_cache *cache, void *to, const void *from, size_t bytes,
                         void *stream);

/* The name of a counter, or NULL past the last. native_stats() fills in as many values: the
 * store's, or the whole cache's if that is NULL. */
HR_API const char *native_stat_name(size_t index);
HR_API int native_stats(native_cache *cache, native_store *store, uint64_t *values);

/* Opens the handle, or if that is NULL the name. A `length` of 0 runs to the end of the file. */
HR_API int native_store_open(native_store *store, native_cache *cache, const char *name,
                             const hr_handle *handle, unsigned flags, uint64_t offset,
                             uint64_t length, uint32_t line_bytes, uint64_t row_bytes);

/* Has the store's gathers and bags decode, as hr_decoding says. `scales` is NULL, or an open store
 * of the same cache, which this one takes over. `parts` has two numbers for each. */
typedef struct native_decoding {
    uint64_t stored_type;
    uint64_t type;
    uint64_t has_zero_id;
    int64_t zero_id;
    double scale;
    uint64_t scale_type;
    native_store *scales;
    uint64_t block_rows;
    uint64_t block_columns;
    const uint64_t *parts;
    uint64_t part_count;
} native_decoding;

HR_API int native_store_decode(native_store *store, const native_decoding *decoding);
HR_API int native_store_close(native_store *store);
HR_API int native_check(native_store *store, uint64_t *seen);
HR_API int native_check_since(native_store *store, uint64_t seen);
HR_API int native_flush(native_store *store);
HR_API int native_resize(native_store *store, uint64_t bytes);
HR_API int native_write_header(native_store *store, const void *header, size_t bytes);
HR_API int native_invalidate(native_store *store);
HR_API int native_explain(native_store *store, char *text, size_t size);
HR_API int native_view(native_store *store, uint64_t *view);

/* As in headrace/snapshot.h. Taking first returns a failure that the store has met, since a step
 * that went wrong must not pass for a checkpoint. */
HR_API int native_snapshot_take(native_store *store, uint64_t *id); /* as `*id`, unless that is 0 */
HR_API int native_snapshot_prepare(native_store *store, uint64_t id);
HR_API int native_snapshot_restore(native_store *store, uint64_t id);
HR_API int native_snapshot_delete(native_store *store, uint64_t id);
HR_API int native_snapshot_list(native_store *store, hr_snapshot *snapshots, size_t room,
                                size_t *count);

/* ---- Moving data ---------------------------------------------------------------------------- */

/* Each call on rows first returns a failure that an earlier one on its store met. On the CPU it
 * returns its own too. */
enum {
    NATIVE_IDS_WIDE = 1 << 0, /* 64-bit, not 32-bit */
    NATIVE_IDS_FROM_END = 1 << 1
};

HR_API int native_gather(native_store *store, const void *ids, uint64_t count, unsigned id_flags,
                         void *to, void *stream);
HR_API int native_windows(uint64_t length, native_store *store, const void *starts, uint64_t count,
                          unsigned id_flags, void *to, void *stream);
HR_API int native_scatter(native_store *store, const void *ids, uint64_t count, unsigned id_flags,
                          const void *from, void *stream);
HR_API int native_prefetch(native_store *store, const void *ids, uint64_t count, unsigned id_flags,
                           void *stream);

/* As in headrace/hold.h. Releasing returns no earlier failure. */
HR_API size_t native_held_bytes(void);
HR_API int native_hold_create(native_store *store, hr_hold **hold, hr_held *held);
HR_API int native_hold_rows(native_store *store, const void *ids, uint64_t count, unsigned id_flags,
                            hr_hold *hold, int64_t *positions, void *stream);
HR_API int native_hold_release(native_store *store, hr_hold *hold, void *stream);
HR_API int native_hold_destroy(native_store *store, hr_hold *hold);

/* A negative `padding_id` leaves nothing out. */
HR_API int native_bag(native_store *store, const void *ids, uint64_t count, unsigned id_flags,
                      uint32_t type, uint32_t pooling, int64_t padding_id, uint64_t bag_count,
                      const void *offsets, const void *weights, void *to, void *stream);

/* The gradient of what native_bag() gave, or with no offsets of what native_gather() did. Every
 * member has 8 bytes. */
typedef struct native_gradient {
    const void *ids;
    uint64_t count;
    uint64_t id_flags;
    uint64_t type;
    uint64_t pooling;
    int64_t padding_id;
    uint64_t bag_count;
    const void *offsets;
    const void *weights;
    const void *rows;
    uint64_t columns;
    void *scratch;
    uint64_t scratch_bytes;
} native_gradient;

/* As hr_step. The rate's factor has `rate_type`. */
typedef struct native_rule {
    uint64_t optimizer;
    uint64_t type;
    native_store *state;
    uint64_t *count;
    const float *skip;
    double scale;
    double rate;
    const void *rate_factor;
    uint64_t rate_type;
    double rate_decay;
    double epsilon;
    double initial_sum;
    double beta1;
    double beta2;
    uint64_t seed;
} native_rule;

/* Sets the gradient's `scratch_bytes`. */
HR_API int native_measure_scratch(native_store *store, native_gradient *gradient);
HR_API int native_coalesce(native_store *store, const native_gradient *gradient, int64_t *ids,
                           void *sums, void *stream);
HR_API int native_sum(native_store *store, const native_gradient *gradient, double scale,
                      void *sums, uint64_t count, void *stream);

/* It returns the state's failures as it does the table's. */
HR_API int native_step(native_store *store, const native_gradient *gradient,
                       const native_rule *rule, void *stream);

typedef struct native_range {
    uint64_t offset;
    uint64_t bytes;
    void *buffer;
} native_range;

/* Starts moving the ranges, after the stream's earlier work. They must lie inside the store. */
HR_API int native_transfer_start(native_store *store, const native_range *ranges, size_t count,
                                 bool write, void *stream, uint64_t *ticket);
HR_API int native_transfer_test(native_cache *cache, uint64_t ticket, uint32_t milliseconds);

/* native_gather() and native_scatter(), with the other arguments as short_path.c lays them out. */
HR_API int native_gather_packed(native_store *store, const char *packed);
HR_API int native_scatter_packed(native_store *store, const char *packed);

/* ---- CUDA graphs ---------------------------------------------------------------------------- */

/* Sets the calling thread's CUstreamCaptureMode, and returns the one before. Returns -1 where
 * CUDA is not in use, and ignores that as a mode. */
HR_API int native_exchange_capture_mode(int mode);

/* A count of the graphs that still exist, of those that were added. It starts as NULL. */
typedef struct native_graphs native_graphs;

/* Adds the graph that the stream is capturing, if there is one. */
HR_API int native_graphs_add(native_graphs **graphs, void *stream);
HR_API bool native_graphs_free_if_gone(native_graphs *graphs);

/* Waits for the graphs that have been launched on the store's device. */
HR_API int native_wait_for_replays(native_store *store);

/* Turns zeroed structures into those of a closed cache and a closed store. */
HR_API void native_make_closed(native_cache *cache, native_store *store);

/* ---- Files' headers ------------------------------------------------------------------------- */

typedef struct native_catalog native_catalog;

/* What a header says of one array. Of an index's entries, only `name` and `store` are known. */
typedef struct native_entry {
    const char *name; /* NULL if it has none */
    const char *store;
    const char *element;  /* NULL for a type that only .npy has */
    const char *npy_type; /* as an .npy header has it, or NULL */
    size_t npy_type_bytes;
    const uint64_t *sizes;
    uint64_t offset;
    uint64_t bytes;
    int dimensions;
    bool big_endian;
    bool npy_type_is_utf8;
    bool in_index;
} native_entry;

/* A catalog of the one array that is chosen, or of all that a safetensors file or an index lists.
 * `type` and `shape` are NULL unless the array is headerless, and `offset` is -1 unless given. A
 * name may be a model's folder. -ENOKEY, not -ENOENT, if the file lacks the tensor. Names and
 * tensors are as for hr_tensor_open_parts(). With `scalars`, one number is an array of one row. */
HR_API int native_catalog_choose(const char *const *names, size_t name_count,
                                 const char *const *tensors, size_t tensor_count, const char *type,
                                 const char *shape, int64_t offset, bool scalars,
                                 native_catalog **catalog);
HR_API int native_catalog_list(const char *name, native_catalog **catalog);
HR_API size_t native_catalog_count(const native_catalog *catalog);

/* Returns false past the last part of the chosen array, which has none unless it has several. */
HR_API bool native_catalog_part(const native_catalog *catalog, size_t index, const char **name,
                                const char **tensor, uint64_t *row_count);

/* Returns where the catalog lists the tensor, or -1. */
HR_API int64_t native_catalog_find(const native_catalog *catalog, const char *tensor);

/* A tensor's name, even if it cannot be read, or that of the file whose header the catalog has. */
HR_API const char *native_catalog_tensor(const native_catalog *catalog, size_t index);
HR_API const char *native_catalog_name(const native_catalog *catalog);

/* The handle of that file, until it is released. The catalog must outlive the stores that it opens.
 */
HR_API const hr_handle *native_catalog_handle(const native_catalog *catalog);
HR_API void native_catalog_release(native_catalog *catalog);

/* Has native_invalidate() make the second call: -ESTALE if the folder or index that gave the
 * catalog's array now gives another file. */
HR_API void native_catalog_attach(const native_catalog *catalog, native_store *store);
int native_catalog_check(const native_catalog *catalog);

/* The entry is valid until the next call on the catalog. */
HR_API int native_catalog_entry(native_catalog *catalog, size_t index, native_entry *entry);
HR_API void native_catalog_free(native_catalog *catalog);

/* Sets `*text`, which the caller gives to native_free(), to all of a listed catalog's entries. Each
 * is three strings: its name; its type and sizes with spaces between, or "@" and its shard's path,
 * or nothing if it cannot be read; and its offset. */
HR_API int native_catalog_summarize(native_catalog *catalog, char **text, size_t *bytes);

/* Looks a type up by any of its spellings. `*code` is its name in safetensors, or NULL. */
HR_API int native_element(const char *text, const char **name, const char **code, int *bits,
                          bool *big_endian);

/* hr_known_format_check_name(), and whether a name is a path and not another kind of store. */
HR_API int native_check_file_name(const char *name, const char *suffix);
HR_API bool native_is_path(const char *name);

/* Sets `*text`, which the caller gives to native_free(), to the header of an .npy file. `type` is
 * its "descr", as UTF-8. */
HR_API int native_npy_header(const char *type, bool ascii, const uint64_t *shape, int dimensions,
                             size_t alignment, char **text, size_t *bytes);

/* The same for safetensors. `texts` has each tensor's name and then its type's code, each with a
 * null character, and then the metadata's keys and values without. `numbers` has each tensor's
 * number of dimensions and then its sizes, and then the lengths of those keys and values. A
 * `metadata_pairs` of -1 leaves the metadata out. */
HR_API int native_safetensors_header(const char *texts, const uint64_t *numbers, size_t count,
                                     int64_t metadata_pairs, size_t alignment, char **text,
                                     size_t *bytes);
HR_API void native_free(void *memory);

/* ---- Sharded tables ------------------------------------------------------------------------- */

/* survey_ids(), of apps/ranks/survey.h. */
struct id_survey;
HR_API int native_survey(native_store *rows, const struct id_survey *survey, void *stream);

/* hr_writers_stop_at(), of tensorfile/writers.h. */
HR_API bool native_writers_stop_at(const char *path, uint64_t end);

/* ---- The end of the process ----------------------------------------------------------------- */

/* Has exit() end with status 1, once Python has finished. */
HR_API void native_fail_at_exit(void);

/* If SIGTERM would end the process, has it flush the writable stores first. */
HR_API void native_flush_at_termination(void);

#endif
