/* headrace kmeans */
#include "apps/scan/kmeans.h"

#include <errno.h>
#include <float.h>
#include <inttypes.h>
#include <math.h>

#include "apps/common/progress.h"
#include "apps/scan/command.h"

static const char about[] =
    "Clusters the rows of TABLE by Lloyd's k-means, and writes the centres to OUT as\n"
    "float32. Each iteration streams the table from storage, and the next chunk is read\n"
    "while this one is assigned.\n"
    "\n"
    "TABLE is any table that 'headrace gather' reads, of integers or floats. To label\n"
    "the rows by centres that you have, give --init FILE --iterations 0 --labels.";

enum {
    DEFAULT_ITERATIONS = 20
};

typedef struct kmeans_job {
    uint64_t clusters;
    uint64_t iterations;
    uint64_t seed;
    bool labels;
    kmeans model;
} kmeans_job;

static int check_start(const scan_job *run, kmeans_job *task) {
    const number_matrix *start = &run->extra;
    if (!start->name)
        return 0;
    if (start->columns != run->matrix.columns)
        return hr_set_error(-EINVAL, "the centres in %s have %u columns, but %s has %u",
                            start->name, start->columns, run->matrix.name, run->matrix.columns);
    if (!start->rows || start->rows > KMEANS_MAX_CLUSTERS ||
        (task->clusters && task->clusters != start->rows))
        return hr_set_error(-EINVAL,
                            "%s has %" PRIu64 " centres; they must be 1 to %d, and as "
                            "many as --clusters",
                            start->name, start->rows, KMEANS_MAX_CLUSTERS);
    for (uint64_t i = 0; i < start->rows * start->columns; ++i)
        if (!(fabs(run->extra_values[i]) <= FLT_MAX))
            return hr_set_error(-EINVAL, "%s: centre %" PRIu64 " is not finite as float32",
                                start->name, i / start->columns);
    task->clusters = start->rows;
    return 0;
}

static int start_model(const scan_job *run, kmeans_job *task) {
    int status = check_start(run, task);
    if (status || (status = kmeans_open(&task->model, run->work.context, &run->matrix,
                                        (uint32_t)task->clusters, run->chunk_bytes)))
        return status;
    if (!run->extra.name)
        return kmeans_seed(&task->model, task->seed);
    for (uint64_t i = 0; i < task->clusters * run->matrix.columns; ++i)
        task->model.centres[i] = (float)run->extra_values[i];
    return 0;
}

static int write_result(scan_job *run, kmeans_job *task, bool settled) {
    kmeans *model = &task->model;
    scan_sink sink = scan_job_sink(run);
    int status = 0;
    if (task->labels) {
        status = scan_job_begin_array(run, "int32", run->matrix.rows, 0);
        return status ? status : kmeans_pass(model, scan_job_form(run), sink);
    }
    /* The inertia is that of the centres which are written. */
    if (!settled)
        status = kmeans_pass(model, scan_job_form(run), (scan_sink){0});
    if (status ||
        (status = scan_job_begin_array(run, "float32", task->clusters, run->matrix.columns)))
        return status;
    return sink.write(sink.state, model->centres, run->bytes_promised);
}

static int cluster(scan_job *run, void *state) {
    kmeans_job *task = state;
    int status = start_model(run, task);
    uint64_t done = 0;
    bool settled = false;
    for (; !status && !settled && done < task->iterations; ++done) {
        progress_show("clustering", done, task->iterations);
        if (!(status = kmeans_pass(&task->model, scan_job_form(run), (scan_sink){0})))
            settled = !kmeans_move(&task->model);
    }
    if (!status && !(status = write_result(run, task, settled)))
        status = job_finish(&run->work, run->matrix.store,
                            "%" PRIu64 " rows in %" PRIu64 " clusters, inertia %.9g, %s %" PRIu64
                            " iterations",
                            run->matrix.rows, task->clusters, task->model.inertia,
                            settled ? "settled after" : "stopped after", done);
    kmeans_close(&task->model);
    return status;
}

int kmeans_main(int argc, char **argv) {
    scan_job run = {0};
    kmeans_job task = {.iterations = DEFAULT_ITERATIONS};
    const option_spec options[] = {
        {"clusters", "how many", .integer = &task.clusters, .minimum = 1,
         .maximum = KMEANS_MAX_CLUSTERS, .letter = 'k'},
        {"init", "the first centres (default: k-means++ on a sample)", "FILE",
         .text = &run.extra.name},
        {"seed", "for k-means++ (default: 0)", .integer = &task.seed},
        {"iterations", "the most (default: 20)", .integer = &task.iterations},
        {"labels", "write each row's cluster, as int32, and not the centres", .flag = &task.labels},
        SCAN_JOB_OPTIONS(run),
        {0}};
    command_spec command = {"headrace kmeans", "TABLE -k N -o OUT [OPTIONS]", about,
                            .options = options};
    int status = scan_job_parse(&run, command, argc, argv);
    if (status != OPTIONS_PARSED)
        return status;
    if (!task.clusters && !run.extra.name)
        return options_usage_error(command.name, "--clusters N or --init FILE is required");
    return scan_job_run(&run, cluster, &task);
}
