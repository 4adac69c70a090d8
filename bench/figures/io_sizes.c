/* io.read and io.write: rate and latency against the size of a request. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/param.h>

#include "figures/figures.h"
#include "figures/requests.h"

enum {
    MAX_WARPS = 256,
    MAX_IN_FLIGHT = 32 << 20,
    LARGEST_LINE = 64 << 10 /* so that several warps can land or send one large request */
};

static const uint32_t sizes[] = {512, 4 << 10, 16 << 10, 64 << 10, 256 << 10, 1 << 20};

/* A run has as many requests as both limits allow. */
struct amount {
    uint32_t requests;
    uint64_t bytes;
};

struct medium {
    const char *name;
    const char *path_key;
    unsigned flags;
    hr_operation operation;
    struct amount loaded[SCALE_COUNT];
};

static const struct medium cached_reads = {"page cache",
                                           "page cache path",
                                           HR_READ | HR_BUFFERED,
                                           HR_OP_READ_UNCACHED,
                                           {{65536, 512 * MIB}, {8192, 64 * MIB}, {32, MIB}}};
static const struct medium disk_reads = {"disk",
                                         "path",
                                         HR_READ | HR_DIRECT,
                                         HR_OP_READ_UNCACHED,
                                         {{8192, 128 * MIB}, {1024, 32 * MIB}, {16, MIB}}};
static const struct medium disk_writes = {"disk",
                                          "path",
                                          HR_WRITE | HR_DIRECT,
                                          HR_OP_WRITE_THROUGH,
                                          {{2048, 64 * MIB}, {256, 16 * MIB}, {16, MIB}}};

static const struct amount alone[SCALE_COUNT] = {{256, 100 * MIB}, {128, 16 * MIB}, {4, MIB}};
static const uint64_t written_file_bytes[SCALE_COUNT] = {512 * MIB, 128 * MIB, 2 * MIB};

static uint32_t count_of(struct amount amount, uint32_t bytes) {
    return (uint32_t)MIN(amount.requests, amount.bytes / bytes);
}

static void take_percentiles(struct requests *requests, double *cells) {
    cells[0] = percentile(requests->microseconds, requests->timed, 50);
    cells[1] = percentile(requests->microseconds, requests->timed, 99);
    requests->timed = 0;
}

/* `requests` has its store and size. A row gets the percentiles of all the runs together. */
static int measure_size(const struct medium *medium, struct requests *requests,
                        struct table *table) {
    struct trial *trial = requests->rig->trial;
    enum scale scale = trial->session->scale;
    uint32_t bytes = requests->bytes;
    char size[NAME_BYTES];
    snprintf(size, sizeof(size), "%u %s",
             bytes >= MIB   ? bytes >> 20
             : bytes >= KIB ? bytes >> 10
                            : bytes,
             bytes >= MIB   ? "MiB"
             : bytes >= KIB ? "KiB"
                            : "B");
    double *cells = result_row(trial->result, table, "%s", size);

    /* This comes first, so that it also loads the kernel and wakes the engine. */
    struct timer unused;
    requests->count = count_of(alone[scale], bytes);
    requests->warps = 1;
    TRY(requests_run(requests, &unused));
    take_percentiles(requests, &cells[3]);

    requests->count = count_of(medium->loaded[scale], bytes);
    requests->warps = MIN(MAX_WARPS, MAX_IN_FLIGHT / bytes);
    struct side side = requests_side(medium->name, requests, bytes * 1e-9, "GB/s");
    TRY(measure_sides(trial, size, &side, 1));
    cells[0] = series_median(side.series) * 1e6 / bytes;
    take_percentiles(requests, &cells[1]);
    trial->result->value = side.series;
    return 0;
}

static int measure_medium(struct trial *trial, const struct medium *medium,
                          const struct scratch_file *file) {
    static const char *const columns[] = {"k requests/s", "p50 us",       "p99 us",
                                          "alone p50 us", "alone p99 us", NULL};
    enum scale scale = trial->session->scale;
    struct amount loaded = medium->loaded[scale];
    struct request_rig rig;
    TRY(request_rig_open(trial, 0, (uint32_t)(file->bytes / BLOCK_BYTES),
                         MAX(loaded.bytes, alone[scale].bytes), &rig));
    struct requests requests = {.rig = &rig,
                                .operation = medium->operation,
                                .batch = 1,
                                .files = file,
                                .file_count = 1,
                                .open_flags = O_DIRECT};
    TRY(trial_host_alloc(trial, sizeof(double) * loaded.requests * trial->session->runs,
                         &requests.microseconds));
    struct table *table = result_table(trial->result, medium->name, columns);
    for (uint32_t i = 0; i < COUNT_OF(sizes); i++) {
        /* O_DIRECT writes whole blocks, so a smaller write first reads the rest of its block. */
        uint32_t line_bytes = MIN(MAX(sizes[i], BLOCK_BYTES), LARGEST_LINE);
        TRY(trial_open(trial, rig.context, file, medium->flags, line_bytes,
                       i ? NULL : medium->path_key, &requests.store));
        requests.bytes = sizes[i];
        TRY(measure_size(medium, &requests, table));
        TRY(hr_close(requests.store));
    }
    return 0;
}

static void note_load(struct trial *trial, const char *call) {
    if (trial_on_gpu(trial))
        result_note(trial->result, "load",
                    "%s from %d warps, one request each, up to %d MiB in all", call, MAX_WARPS,
                    MAX_IN_FLIGHT >> 20);
    else
        result_note(trial->result, "load", "%s from %u CPU threads, one request each", call,
                    trial->session->processors);
}

int measure_io_read(struct trial *trial) {
    const struct scratch_file *file = NULL;
    TRY(trial_need_disk(trial));
    note_load(trial, "hr_read_uncached");
    TRY(trial_data_file(trial, HR_BUFFERED, &file));
    TRY(measure_medium(trial, &cached_reads, file));
    TRY(trial_data_file(trial, HR_DIRECT, &file));
    return measure_medium(trial, &disk_reads, file);
}

int measure_io_write(struct trial *trial) {
    struct scratch_file file;
    TRY(trial_need_disk(trial));
    note_load(trial, "hr_write_through");
    TRY(trial_file(trial, &file));
    TRY(file_fill(&file, written_file_bytes[trial->session->scale]));
    TRY(file_evict(&file));
    return measure_medium(trial, &disk_writes, &file);
}
