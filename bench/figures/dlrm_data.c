#include "figures/dlrm_data.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/host.h"
#include "harness/team.h"
#include "kernels/embeddings.h"

enum {
    MAX_WIDTH = 128,
    REFERENCE_SAMPLES = 16,
    DENSE_SEED = 1,
    RANK_SEED = 2,
    MODEL_SEED = 3
};

static const double zipf_exponent = 1.05;
static const double reference_tolerance = 1e-4;
static const uint64_t large_prime = 2654435761; /* Multiplying by it permutes a table's rows. */

static const struct dlrm_sizes all_sizes[SCALE_COUNT] = {
    {16 * GIB, 64 * MIB, 2 * GIB, MAX_WIDTH, 2048, 40, 256, {512, 1024}, 1},
    {256 * MIB, 2 * MIB, 32 * MIB, MAX_WIDTH, 128, 16, 64, {32, 64}, 1},
    {2 * MIB, 64 * KIB, 2 * MIB, 32, 4, 8, 8, {8, 16}, 4}};

struct generation {
    struct dlrm_data *data;
    const double *weights; /* the running sum of the ranks' Zipf weights */
    uint32_t threads;
};

static int64_t draw_id(const struct generation *job, uint64_t position) {
    uint64_t rows = job->data->rows / CRITEO_CATEGORIES, table = position % CRITEO_CATEGORIES;
    double target = seeded_fraction(RANK_SEED, position) * job->weights[rows - 1];
    uint64_t rank = 0;
    for (uint64_t end = rows - 1; rank < end;) {
        uint64_t middle = (rank + end) / 2;
        if (job->weights[middle] > target)
            end = middle;
        else
            rank = middle + 1;
    }
    return (int64_t)(table * rows + (rank + table) * large_prime % rows);
}

static int generate_share(void *state, uint32_t rank) {
    const struct generation *job = state;
    const struct dlrm_data *data = job->data;
    uint64_t count = data->rows * data->sizes->width;
    for (uint64_t i = count * rank / job->threads, end = count * (rank + 1) / job->threads; i < end;
         i++)
        data->mapped[i] = table_element(i);
    count = 2ULL * data->samples * CRITEO_CATEGORIES;
    for (uint64_t i = count * rank / job->threads; i < count * (rank + 1) / job->threads; i++)
        data->ids[i] = draw_id(job, i);
    return 0;
}

/* In RAM, since writing it to a disk would take longer than all the measurements. */
static int map_table(struct dlrm_data *data) {
    uint64_t bytes = data->rows * data->row_bytes;
    if (bytes > hr_memory_bytes() / 2)
        return trial_skip(data->trial, "the table would take more than half of the host's memory");
    struct scratch_file *file = &data->file;
    file->descriptor = memfd_create("headrace-bench", MFD_CLOEXEC);
    if (file->descriptor >= 0)
        snprintf(file->path, sizeof(file->path), "/proc/self/fd/%d", file->descriptor);
    void *mapped = file->descriptor < 0 || ftruncate(file->descriptor, (off_t)bytes)
                       ? MAP_FAILED
                       : mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file->descriptor, 0);
    if (mapped == MAP_FAILED)
        return file_error("make", "the table's file");
    data->mapped = mapped;
    file->bytes = bytes;
    return 0;
}

static int generate(struct dlrm_data *data) {
    struct trial *trial = data->trial;
    size_t samples = data->samples, ranks = data->rows / CRITEO_CATEGORIES;
    double *weights = NULL;
    TRY(map_table(data));
    TRY(trial_host_alloc(trial, ranks * sizeof(double), &weights));
    TRY(trial_host_alloc(trial, 2 * samples * CRITEO_CATEGORIES * sizeof(int64_t), &data->ids));
    TRY(trial_host_alloc(trial, samples * CRITEO_COUNTS * sizeof(float), &data->dense));
    TRY(trial_host_alloc(trial, samples * sizeof(float), &data->expected));
    for (size_t i = 0; i < ranks; i++)
        weights[i] = (i ? weights[i - 1] : 0) + pow((double)i + 1, -zipf_exponent);
    for (size_t i = 0; i < samples * CRITEO_COUNTS; i++)
        data->dense[i] = seeded_float(DENSE_SEED, i) + 1;
    struct generation job = {data, weights, MIN(hr_core_count(), MAX_TEAM_THREADS)};
    return team_run(
        &(struct team_job){.work = generate_share, .state = &job, .threads = job.threads}, NULL);
}

static int fill_device(struct dlrm_data *data) {
    struct trial *trial = data->trial;
    size_t ids = (size_t)data->samples * CRITEO_CATEGORIES;
    size_t batch_bytes = (size_t)data->sizes->batch * CRITEO_CATEGORIES * data->row_bytes;
    TRY(trial_context(trial, MIB, HR_OFF, &data->home));
    hr_context *home = data->home;
    TRY(trial_alloc(trial, home, HR_MEMORY_DEVICE, ids * sizeof(int64_t), &data->warming_ids));
    TRY(hr_memcpy(home, data->warming_ids, data->ids + ids, ids * sizeof(int64_t), NULL));
    TRY(trial_alloc(trial, home, HR_MEMORY_DEVICE, batch_bytes, &data->warming_rows));
    TRY(trial_alloc(trial, home, HR_MEMORY_PINNED, RELAY_SLOTS * batch_bytes, &data->staged));
    if (trial_alloc(trial, home, HR_MEMORY_DEVICE, data->file.bytes, &data->device_table)) {
        result_note(trial->result, "GPU memory", "left out: %s", hr_last_error());
        return 0;
    }
    struct embedding_arguments fill = {data->device_table,
                                       .count = data->rows * data->sizes->width};
    return run_kernel(home, &bench_fill_table, hr_grid_for(home, fill.count), &fill);
}

int dlrm_with_data(struct trial *trial, int (*body)(struct dlrm_data *data)) {
    const struct dlrm_sizes *sizes = &all_sizes[trial->session->scale];
    struct dlrm_data data = {.trial = trial,
                             .sizes = sizes,
                             .row_bytes = sizes->width * sizeof(float),
                             .samples = sizes->batch * sizes->batches};
    data.rows = roundup(sizes->table_bytes / data.row_bytes, CRITEO_CATEGORIES);
    result_note(trial->result, "data",
                "generated: 26 tables of %" PRIu64 " x %u floats, %.3g GiB in a file in RAM; "
                "Zipf %.2f ids; random weights",
                data.rows / CRITEO_CATEGORIES, sizes->width, (double)sizes->table_bytes / GIB,
                zipf_exponent);
    int status = generate(&data);
    if (!status && !(status = fill_device(&data)))
        status = body(&data);
    dlrm_model_free(&data.model);
    if (data.mapped)
        munmap(data.mapped, data.file.bytes);
    file_close(&data.file);
    return status;
}

int dlrm_use_model(struct dlrm_data *data, uint32_t number) {
    static const struct {
        const char *name;
        uint32_t layers;
    } models[DLRM_MODELS] = {{"3 layers", 3}, {"1 layer", 1}, {"18 layers", 18}};
    dlrm_hidden hidden[DLRM_MLPS];
    for (int mlp = 0; mlp < DLRM_MLPS; mlp++)
        for (hidden[mlp].count = 0; hidden[mlp].count < models[number].layers;)
            hidden[mlp].widths[hidden[mlp].count++] = data->sizes->hidden[mlp];
    data->model_name = models[number].name;
    data->has_expected = false;
    dlrm_model_free(&data->model);
    return dlrm_model_seed(&data->model, hidden, data->sizes->width, MODEL_SEED);
}

int dlrm_confirm_expected(struct dlrm_data *data) {
    size_t width = data->sizes->width;
    for (size_t i = 0; i < REFERENCE_SAMPLES; i++) {
        size_t sample = i * (data->samples - 1) / (REFERENCE_SAMPLES - 1);
        const int64_t *ids = data->ids + sample * CRITEO_CATEGORIES;
        float embeddings[CRITEO_CATEGORIES * MAX_WIDTH];
        for (size_t j = 0; j < CRITEO_CATEGORIES * width; j++)
            embeddings[j] = table_element((uint64_t)ids[j / width] * width + j % width);
        double wanted = 0;
        TRY(dlrm_reference(&data->model, data->dense + sample * CRITEO_COUNTS, embeddings,
                           &wanted));
        if (!(fabs(wanted - data->expected[sample]) <= reference_tolerance))
            return hr_set_error(-EBADMSG, "sample %zu scored %.7g, and %.7g in the CPU reference",
                                sample, data->expected[sample], wanted);
    }
    data->has_expected = true;
    return 0;
}
