#include "harness/measure.h"

#include <errno.h>
#include <inttypes.h>

static int run_side(const struct side *side, struct timer *timer, double *value) {
    int status = side->run(side->state, timer);
    if (status)
        return hr_set_error(status, "%s: %s", side->name, hr_last_error());
    *value = side->work > 0 ? side->work / timer->seconds : timer->seconds * 1e3;
    return 0;
}

int measure_once(const struct side *side, double *value) {
    struct timer timer;
    return run_side(side, &timer, value);
}

int measure_sides(struct trial *trial, const char *setting, struct side *sides, uint32_t count) {
    struct result *result = trial->result;
    for (uint32_t i = 0; i < count; i++)
        sides[i].series =
            result_series(result, setting, sides[i].name, sides[i].work > 0 ? sides[i].unit : "ms");
    for (uint32_t round = 0; round < trial->session->runs; round++)
        for (uint32_t turn = 0; turn < count; turn++) {
            const struct side *side = &sides[(round + turn) % count];
            struct series *series = &result->series[side->series - result->series];
            struct timer timer;
            TRY(run_side(side, &timer, &series->values[round]));
            series->runs = round + 1;
            series->seconds += timer.seconds;
            series->cpu_seconds += timer.cpu_seconds;
        }
    return 0;
}

int run_kernel(hr_context *context, const hr_kernel *kernel, hr_grid grid, const void *arguments) {
    TRY(hr_launch(context, kernel, grid, arguments));
    return hr_sync(context, grid.stream);
}

int start_cold(hr_context *context, hr_store *store, hr_stats *before) {
    TRY(hr_store_invalidate(store, NULL));
    return hr_get_stats(context, before, sizeof(*before));
}

int expect_misses(hr_context *context, const hr_stats *before, uint64_t bytes) {
    hr_stats after;
    TRY(hr_get_stats(context, &after, sizeof(after)));
    uint64_t hits = after.hits - before->hits + after.merged - before->merged;
    uint64_t bytes_read = after.bytes_read - before->bytes_read;
    if (hits || bytes_read < bytes)
        return hr_set_error(-EPROTO,
                            "the run was not all misses: %" PRIu64 " hits, and %" PRIu64
                            " of %" PRIu64 " bytes came from the store",
                            hits, bytes_read, bytes);
    return 0;
}

int expect_hits(hr_context *context, const hr_stats *before) {
    hr_stats after;
    TRY(hr_get_stats(context, &after, sizeof(after)));
    uint64_t hits = after.hits - before->hits, misses = after.misses - before->misses;
    if (misses || !hits)
        return hr_set_error(-EPROTO,
                            "the cache was not warm: %" PRIu64 " misses beside %" PRIu64 " hits",
                            misses, hits);
    return 0;
}
