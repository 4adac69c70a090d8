/* What headrace dlrm says about a finished run. */
#include "apps/common/json_output.h"
#include "apps/dlrm/command.h"

#ifdef HR_WITH_JANSSON

static int print_json(const dlrm_job *run, const char *caveat) {
    hr_stats stats;
    int status = hr_get_stats(run->work.context, &stats, sizeof stats);
    if (status)
        return status;
    json_int_t rows = (json_int_t)run->reader.rows;
    json_t *summary = json_pack(
        "{sI sI sI sb sf sf ss ss ss? so so s{sI sI sI sI}}", "rows", rows, "empty_categories",
        (json_int_t)run->reader.empty_categories, "batch", (json_int_t)run->batch, "asynchronous",
        !run->synchronous, "seconds", run->seconds, "rows_per_second",
        rows ? (double)rows / run->seconds : 0.0, "weights", run->weights ? "file" : "seed",
        "tables", run->generated.folder ? "seed" : "file", "caveat", caveat, "device",
        json_output_text(hr_device_name(run->work.context)), "path",
        json_output_text(hr_store_explain(run->tables.pieces.store)), "cache", "hits",
        (json_int_t)stats.hits + (json_int_t)stats.merged, "misses", (json_int_t)stats.misses,
        "prefetches", (json_int_t)stats.prefetches, "bytes_read", (json_int_t)stats.bytes_read);
    return json_output_print(summary);
}

#else

static int print_json(const dlrm_job *run, const char *caveat) {
    (void)run, (void)caveat;
    return json_output_check();
}

#endif

int dlrm_job_report(const dlrm_job *run) {
    const char *caveat = !run->weights ? "the weights are random: this measures speed, not accuracy"
                         : run->generated.folder
                             ? "the tables are random: this measures speed, not accuracy"
                             : NULL;
    if (caveat && !run->work.quiet)
        fprintf(stderr, "note:   %s\n", caveat);
    return run->json ? print_json(run, caveat) : 0;
}
