/* io.drives and io.threads: how the rate of random 4 KiB requests grows with either. */
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>

#include "figures/figures.h"
#include "figures/requests.h"

enum {
    MAX_DRIVES = 3,
    MAX_THREAD_COUNTS = 6,
    WARPS = 128, /* whose batches fill the 4,096 small staging buffers */
    CHUNK_BLOCKS = 64
};

static const struct {
    uint32_t blocks; /* of each stripe */
    uint32_t reads;
    uint32_t writes;
    uint32_t drive_rate; /* low enough on the CPU for the drives to be what limits it */
} stripes[SCALE_COUNT] = {
    {98304, 98304, 32768, 500000}, {12288, 4096, 2048, 20000}, {384, 128, 64, 20000}};

static const uint32_t thread_reads[SCALE_COUNT] = {262144, 32768, 128};

static struct requests block_requests(struct request_rig *rig, hr_operation operation,
                                      uint32_t count) {
    return (struct requests){.rig = rig,
                             .operation = operation,
                             .bytes = BLOCK_BYTES,
                             .count = count,
                             .warps = WARPS,
                             .batch = MAX_BATCH};
}

/* Each member gets its share of the pattern, so that the stripe holds it in order. */
static int make_members(struct trial *trial, uint32_t drives, uint64_t *chunk,
                        struct scratch_file *files) {
    uint32_t blocks = stripes[trial->session->scale].blocks / drives;
    for (uint32_t member = 0; member < drives; member++) {
        TRY(trial_memory_file(trial, &files[member]));
        for (uint64_t first = 0; first < blocks; first += CHUNK_BLOCKS) {
            for (uint32_t i = 0; i < CHUNK_BLOCKS * BLOCK_WORDS; i++) {
                uint64_t block = (first + i / BLOCK_WORDS) * drives + member;
                chunk[i] = file_word(block * BLOCK_WORDS + i % BLOCK_WORDS, 0);
            }
            TRY(file_append(&files[member], chunk, (size_t)CHUNK_BLOCKS * BLOCK_BYTES));
        }
    }
    return 0;
}

static int open_stripe(struct requests *requests, unsigned flags) {
    uint32_t rate = stripes[requests->rig->trial->session->scale].drive_rate;
    char name[TEXT_BYTES] = "stripe:4KiB:";
    for (uint32_t i = 0; i < requests->file_count; i++)
        snprintf(name + strlen(name), sizeof(name) - strlen(name), "%ssim:latency=80us,iops=%u:%s",
                 i ? "|" : "", rate, requests->files[i].path);
    const char *start = requests->file_count > 1 ? name : strstr(name, "sim:");
    return hr_open(requests->rig->context, start, flags | HR_BUFFERED, NULL, &requests->store);
}

/* Leaves the name and series of each number of drives in `sides`. */
static int measure_drives(struct request_rig *rig, struct scratch_file files[][MAX_DRIVES],
                          bool writes, struct side *sides) {
    static const char *const names[] = {"1 drive", "2 drives", "3 drives"};
    struct trial *trial = rig->trial;
    enum scale scale = trial->session->scale;
    struct requests requests[MAX_DRIVES];
    for (uint32_t i = 0; i < MAX_DRIVES; i++) {
        requests[i] = writes ? block_requests(rig, HR_OP_WRITE_THROUGH, stripes[scale].writes)
                             : block_requests(rig, HR_OP_READ_UNCACHED, stripes[scale].reads);
        requests[i].files = files[i];
        requests[i].file_count = i + 1;
        TRY(open_stripe(&requests[i], writes ? HR_WRITE : HR_READ));
        sides[i] = requests_side(names[i], &requests[i], 1e-3, "k requests/s");
    }
    if (!writes)
        result_note(trial->result, "path", "%s; several are striped by 4 KiB",
                    hr_store_explain(requests[0].store));
    double warm_up = 0;
    TRY(measure_once(&sides[MAX_DRIVES - 1], &warm_up));
    TRY(measure_sides(trial, writes ? "writes" : "reads", sides, MAX_DRIVES));
    for (uint32_t i = 0; i < MAX_DRIVES; i++)
        TRY(hr_close(requests[i].store));
    return 0;
}

int measure_io_drives(struct trial *trial) {
    static const char *const columns[] = {"reads", "writes", "ideal", NULL};
    enum scale scale = trial->session->scale;
    struct scratch_file files[MAX_DRIVES][MAX_DRIVES];
    uint64_t *chunk = NULL;
    TRY(trial_host_alloc(trial, (size_t)CHUNK_BLOCKS * BLOCK_BYTES, &chunk));
    for (uint32_t i = 0; i < MAX_DRIVES; i++)
        TRY(make_members(trial, i + 1, chunk, files[i]));
    struct request_rig rig;
    TRY(request_rig_open(trial, 0, stripes[scale].blocks,
                         (uint64_t)stripes[scale].reads * BLOCK_BYTES, &rig));
    struct side reads[MAX_DRIVES], writes[MAX_DRIVES];
    TRY(measure_drives(&rig, files, false, reads));
    TRY(measure_drives(&rig, files, true, writes));

    struct result *result = trial->result;
    struct table *table = result_table(result, "simulated drives, k requests/s", columns);
    for (uint32_t i = 0; i < MAX_DRIVES; i++) {
        double *cells = result_row(result, table, "%s", reads[i].name);
        cells[0] = series_median(reads[i].series);
        cells[1] = series_median(writes[i].series);
        cells[2] = (i + 1) * stripes[scale].drive_rate * 1e-3;
    }
    result->value = result_ratio(result, "reads", "3 drives / 1 drive",
                                 reads[MAX_DRIVES - 1].series, reads[0].series);
    result_ratio(result, "writes", "3 drives / 1 drive", writes[MAX_DRIVES - 1].series,
                 writes[0].series);
    return 0;
}

int measure_io_threads(struct trial *trial) {
    static const char *const columns[] = {"M reads/s", "cores", NULL};
    const struct scratch_file *file = NULL;
    TRY(trial_data_file(trial, HR_BUFFERED, &file));
    uint32_t reads = thread_reads[trial->session->scale], all = trial->session->engine_threads;
    struct {
        struct request_rig rig;
        struct requests requests;
        char name[NAME_BYTES];
    } engines[MAX_THREAD_COUNTS];
    struct side sides[MAX_THREAD_COUNTS];
    uint32_t count = 0;
    for (uint32_t threads = 0; threads < all; count++) {
        threads = count + 1 < MAX_THREAD_COUNTS ? MIN(1U << count, all) : all;
        struct requests *requests = &engines[count].requests;
        TRY(request_rig_open(trial, threads, (uint32_t)(file->bytes / BLOCK_BYTES),
                             (uint64_t)reads * BLOCK_BYTES, &engines[count].rig));
        *requests = block_requests(&engines[count].rig, HR_OP_READ_UNCACHED, reads);
        TRY(trial_open(trial, requests->rig->context, file, HR_READ | HR_BUFFERED, BLOCK_BYTES,
                       count ? NULL : "path", &requests->store));
        snprintf(engines[count].name, NAME_BYTES, "%u thread%s", threads, threads > 1 ? "s" : "");
        sides[count] = requests_side(engines[count].name, requests, 1e-6, "M reads/s");
        double warm_up = 0; /* which starts the engine's threads */
        TRY(measure_once(&sides[count], &warm_up));
    }
    if (!count)
        return hr_set_error(-EINVAL, "the engine has no threads");
    TRY(measure_sides(trial, NULL, sides, count));

    struct result *result = trial->result;
    struct table *table = result_table(result, "engine threads", columns);
    for (uint32_t i = 0; i < count; i++) {
        double *cells = result_row(result, table, "%s", sides[i].name);
        cells[0] = series_median(sides[i].series);
        cells[1] = series_cores(sides[i].series);
    }
    result->value =
        result_ratio(result, NULL, "all / one", sides[count - 1].series, sides[0].series);
    return 0;
}
