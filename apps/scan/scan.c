#include "apps/scan/scan.h"

#include <sys/param.h>

enum {
    /* The most that one uncached command reads. Two default chunks fill its staging buffers. */
    PIECE_BYTES = 128 << 10,
    DEFAULT_CHUNK_BYTES = 8 << 20,
    MAX_CHUNK_BYTES = 1 << 30,
    ROW_MULTIPLE = 16 /* so that chunks start at the alignment that the copies like */
};

typedef struct scan_state {
    const scan *pass;
    scan_form form;
    scan_work work;
} scan_state;

int scan_open(scan *pass, hr_context *context, const number_matrix *matrix, uint64_t chunk_bytes,
              uint32_t result_bytes, uint32_t fetch_processors) {
    uint64_t row_bytes = matrix_row_bytes(matrix);
    uint64_t rows =
        MIN(chunk_bytes ? chunk_bytes : DEFAULT_CHUNK_BYTES, MAX_CHUNK_BYTES) / row_bytes;
    rows -= rows > ROW_MULTIPLE ? rows % ROW_MULTIPLE : 0;
    rows = MAX(MIN(rows, matrix->rows), 1);
    *pass = (scan){.context = context,
                   .matrix = *matrix,
                   .chunk_rows = (uint32_t)rows,
                   .result_bytes = result_bytes,
                   .fetch_processors = fetch_processors};
    int status = relay_open(&pass->line, context);
    for (struct scan_slot *slot = pass->slots; slot < pass->slots + RELAY_SLOTS; ++slot) {
        status = alloc_unless(status, context, HR_MEMORY_DEVICE, rows * row_bytes, &slot->elements);
        status =
            alloc_unless(status, context, HR_MEMORY_DEVICE,
                         (rows * row_bytes / PIECE_BYTES + 1) * sizeof(hr_ticket), &slot->tickets);
        status =
            alloc_unless(status, context, HR_MEMORY_PINNED, rows * result_bytes, &slot->results);
    }
    return status;
}

void scan_close(scan *pass) {
    for (struct scan_slot *slot = pass->slots; slot < pass->slots + RELAY_SLOTS; ++slot) {
        hr_free(pass->context, slot->elements);
        hr_free(pass->context, slot->tickets);
        hr_free(pass->context, slot->results);
    }
    relay_close(&pass->line);
    *pass = (scan){0};
}

static scan_chunk chunk_at(const scan *pass, uint64_t step) {
    const struct scan_slot *slot = &pass->slots[step % RELAY_SLOTS];
    uint64_t first = MIN(step * pass->chunk_rows, pass->matrix.rows);
    return (scan_chunk){slot->elements, first,
                        (uint32_t)MIN(pass->matrix.rows - first, pass->chunk_rows), slot->results};
}

static fetch_job job_at(const scan *pass, uint64_t step) {
    const struct scan_slot *slot = &pass->slots[step % RELAY_SLOTS];
    scan_chunk chunk = chunk_at(pass, step);
    uint64_t row_bytes = matrix_row_bytes(&pass->matrix);
    return (fetch_job){.offset = chunk.first_row * row_bytes,
                       .bytes = chunk.rows * row_bytes,
                       .piece_bytes = PIECE_BYTES,
                       .to = slot->elements,
                       .tickets = slot->tickets};
}

static int load(void *state, uint64_t step) {
    return chunk_at(((scan_state *)state)->pass, step).rows > 0;
}

/* The next chunk is started before this one is waited for, so the drive never runs dry. */
static int fetch(void *state, uint64_t step, bool ahead, void *stream) {
    const scan_state *run = state;
    const scan *pass = run->pass;
    if (run->form == SCAN_WITHOUT_READS)
        return 0;
    fetch_arguments reads = {.view = hr_view_of(pass->matrix.store), .start = job_at(pass, step)};
    hr_grid grid = whole_sm_grid(pass->context, pass->fetch_processors, stream);
    if (run->form == SCAN_ASYNCHRONOUS) {
        int status = step ? 0 : hr_launch(pass->context, &fetch_pieces, grid, &reads);
        if (status)
            return status;
        reads.start = ahead ? job_at(pass, step + 1) : (fetch_job){0};
    }
    reads.finish = job_at(pass, step);
    return hr_launch(pass->context, &fetch_pieces, grid, &reads);
}

static int compute(void *state, uint64_t step, void *stream) {
    const scan_state *run = state;
    const scan *pass = run->pass;
    uint32_t taken = run->form == SCAN_ASYNCHRONOUS ? pass->fetch_processors : 0;
    hr_grid grid = whole_sm_grid(pass->context, processors_beside(pass->context, taken), stream);
    return run->work.compute ? run->work.compute(run->work.state, chunk_at(pass, step), grid) : 0;
}

static int deliver(void *state, uint64_t step) {
    const scan_state *run = state;
    scan_chunk chunk = chunk_at(run->pass, step);
    scan_sink sink = run->work.sink;
    size_t bytes = (size_t)chunk.rows * run->pass->result_bytes;
    return sink.write ? sink.write(sink.state, chunk.results, bytes) : 0;
}

int scan_run(const scan *pass, scan_form form, scan_work work) {
    static const relay_stages stages = {load, fetch, NULL, compute, deliver};
    scan_state run = {pass, form, work};
    return relay_run(&pass->line, &stages, &run, form == SCAN_ASYNCHRONOUS);
}
