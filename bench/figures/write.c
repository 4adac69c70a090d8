/* write.disk */
#include "baselines/uring.h"
#include "figures/figures.h"
#include "figures/transfer.h"
#include "kernels/transfer.h"

/* A run writes one block in sixteen, so few of them are neighbours that a flush could merge. */
static const struct {
    uint64_t file_bytes;
    uint32_t writes;
} sizes[SCALE_COUNT] = {{GIB, 16384}, {256 * MIB, 4096}, {4 * MIB, 64}};

int measure_write_disk(struct trial *trial) {
    enum scale scale = trial->session->scale;
    struct transfer transfer = {
        .count = sizes[scale].writes, .writes = true, .unit = "k writes/s", .unit_of_block = 1e-3};
    struct scratch_file file;
    TRY(uring_need(trial));
    TRY(trial_need_disk(trial));
    TRY(trial_file(trial, &file));
    TRY(file_fill(&file, sizes[scale].file_bytes));
    TRY(file_evict(&file));
    TRY(blocks_open(trial, &file, HR_WRITE | HR_DIRECT, HR_AUTO, "path", &transfer.blocks));
    TRY(transfer_allocate(&transfer, true));

    struct uring_side uring = {.transfer = &transfer};
    struct kernel_side calls[] = {
        {&transfer, "hr_write", .kernel = &bench_write},
        {&transfer, "hr_write_through", .kernel = &bench_write_through},
    };
    TRY(uring_side_tune(&uring));
    TRY(kernel_sides_tune(calls, COUNT_OF(calls)));
    kernel_side_note(&calls[0]);
    kernel_side_note(&calls[1]);

    struct side sides[] = {uring_side_of(&uring), kernel_side_of(&calls[0]),
                           kernel_side_of(&calls[1])};
    TRY(measure_sides(trial, NULL, sides, COUNT_OF(sides)));
    struct result *result = trial->result;
    const struct series *back =
        result_ratio(result, NULL, "write-back / baseline", sides[1].series, sides[0].series);
    const struct series *through =
        result_ratio(result, NULL, "write-through / baseline", sides[2].series, sides[0].series);
    result->value = series_median(through) > series_median(back) ? through : back;
    return 0;
}
