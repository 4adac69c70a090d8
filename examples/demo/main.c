/* `make demo`: kernels gather random rows of a file that is larger than the cache. */
#include <getopt.h>
#include <inttypes.h>

#include "../check.h"
#include "job.h"

enum {
    EXIT_USAGE = 2,
    MIN_BATCHES = 4,
    TRIAL_ROUNDS = 4,
    MAX_ROUNDS = 64,
    RUNS = 3
};

static const double GATHER_SECONDS = 0.25; /* what a run's size aims at, whatever the drive */
static const double MIB = 1 << 20;

static uint32_t nearest(double value, uint32_t low, uint32_t high) {
    return value < low ? low : value > high ? high : (uint32_t)(value + 0.5);
}

static int compare_seconds(const void *left, const void *right) {
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

static void describe(const struct job *job, const char *path) {
    printf("Device        %s\n", hr_device_name(job->context));
    printf("Table         %s, %.2f MiB\n", path ? path : "generated (random bytes)",
           (double)job->table.bytes / MIB);
    printf("Cache         %.2f MiB%s\n", (double)job->cache_bytes / MIB,
           job->table.bytes > job->cache_bytes ? "" : "; the file fits, so most reads are hits");
    printf("Path          %s\n", hr_store_explain(job->store));
    fflush(stdout);
}

/* Gives the time that reading alone takes. */
static double show_gather(struct job *job) {
    job->all.count = MIN_BATCHES * BATCH_ROWS;
    job_gather(job); /* wakes the engine and the drive */
    double batch_seconds = job_gather(job) / MIN_BATCHES;
    job->all.count = nearest(GATHER_SECONDS / batch_seconds, MIN_BATCHES, MAX_BATCHES) * BATCH_ROWS;

    hr_stats before, after;
    check(hr_get_stats(job->context, &before, sizeof before));
    double seconds = job_gather(job);
    check(hr_get_stats(job->context, &after, sizeof after));

    double rows = job->all.count;
    printf("\nGather        %" PRIu32 " random rows of %" PRIu32 " B; %" PRIu64
           " missed the cache\n",
           job->all.count, job->all.row_bytes, after.misses - before.misses);
    printf("Rate          %.0f rows/s, %.1f MiB/s\n", rows / seconds,
           rows * job->all.row_bytes / MIB / seconds);
    fflush(stdout);
    return seconds;
}

static void show_pipeline(struct job *job, double read_seconds) {
    /* Overlap gains most when computing takes as long as reading. The first run warms up. */
    job->all.rounds = TRIAL_ROUNDS;
    job_compute(job);
    job->all.rounds = nearest(TRIAL_ROUNDS * read_seconds / job_compute(job), 1, MAX_ROUNDS);
    printf("\nPipeline      the same rows in batches of %d, each row hashed %" PRIu32 " times\n",
           BATCH_ROWS, job->all.rounds);
    printf("Alone         reading %.3f s, computing %.3f s (tuned to be about equal)\n",
           read_seconds, job_compute(job));
    fflush(stdout);

    static uint64_t expected[MAX_ROWS];
    for (size_t i = 0; i < job->all.count; i++)
        expected[i] = digest_row(job->reference[i], job->all.rounds);
    double synchronous[RUNS], asynchronous[RUNS];
    for (int run = 0; run < RUNS; run++) {
        synchronous[run] = job_pipeline(job, false, expected);
        asynchronous[run] = job_pipeline(job, true, expected);
    }
    qsort(synchronous, RUNS, sizeof(double), compare_seconds);
    qsort(asynchronous, RUNS, sizeof(double), compare_seconds);
    printf("Synchronous   %.3f s  read a batch, then compute on it\n", synchronous[RUNS / 2]);
    printf("Asynchronous  %.3f s  compute on a batch while the next is read\n",
           asynchronous[RUNS / 2]);
    printf("Speed-up      %.2fx    medians of %d runs, each from an empty cache\n",
           synchronous[RUNS / 2] / asynchronous[RUNS / 2], RUNS);
}

static int usage(void) {
    fputs("usage: demo [--device cpu|cuda:N] [FILE]\n", stderr);
    return EXIT_USAGE;
}

int main(int argc, char **argv) {
    static const struct option options[] = {{"device", required_argument, NULL, 'd'}, {0}};
    int device = HR_DEVICE_AUTO;
    for (int option; (option = getopt_long(argc, argv, "", options, NULL)) != -1;) {
        if (option != 'd')
            return usage();
        check(hr_parse_device(optarg, &device));
    }
    if (argc - optind > 1)
        return usage();
    const char *path = argv[optind];

    static struct job job;
    job_open(&job, path, device);
    describe(&job, path);
    show_pipeline(&job, show_gather(&job));
    job_close(&job);
    puts("\nChecked       every row and every hash equals what plain pread() gives");
    return 0;
}
