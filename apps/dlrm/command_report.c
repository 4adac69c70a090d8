/* What headrace dlrm says about a finished run. */
#include <errno.h>

#include "apps/dlrm/command.h"

#ifdef HR_WITH_JANSSON

#include <jansson.h>

enum {
    SHOWN_BYTES = 2048
};

int dlrm_job_check_json(void) {
    return 0;
}

/* A path need not be UTF-8, as JSON's strings must. */
static json_t *string(const char *text) {
    char shown[SHOWN_BYTES];
    json_t *valid = json_string(text);
    text_escape(shown, sizeof shown, text, strlen(text));
    return valid ? valid : json_string(shown);
}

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
        string(hr_device_name(run->work.context)), "path",
        string(hr_store_explain(run->tables.pieces.store)), "cache", "hits",
        (json_int_t)stats.hits + (json_int_t)stats.merged, "misses", (json_int_t)stats.misses,
        "prefetches", (json_int_t)stats.prefetches, "bytes_read", (json_int_t)stats.bytes_read);
    if (!summary || json_dumpf(summary, stdout, JSON_INDENT(2)) || putchar('\n') == EOF)
        status = hr_set_error(-EIO, "cannot write the summary to standard output");
    json_decref(summary);
    return status;
}

#else

int dlrm_job_check_json(void) {
    return hr_set_error(-ENOTSUP, "--json needs a build with Jansson");
}

static int print_json(const dlrm_job *run, const char *caveat) {
    (void)run, (void)caveat;
    return dlrm_job_check_json();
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
