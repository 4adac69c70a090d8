#include "figures/matrix.h"

enum {
    DEGREE = 16
};

const char *const graph_names[GRAPH_KINDS] = {
    [GRAPH_UNIFORM] = "uniform", [GRAPH_KRONECKER] = "Kronecker"};

static const size_t copy_bytes = 16 * MIB;

uint64_t matrix_bytes(uint32_t scale) {
    return (DEGREE * sizeof(struct nonzero)) << scale;
}

/* Allocates `count` numbers of 4 bytes on the device, and fills them from `values` if given. */
static int device_array(struct trial *trial, hr_context *context, size_t count,
                        const uint32_t *values, void *pointer) {
    size_t bytes = count * sizeof(uint32_t);
    TRY(trial_alloc(trial, context, HR_MEMORY_DEVICE, bytes, pointer));
    return values ? hr_memcpy(context, *(void **)pointer, values, bytes, NULL) : 0;
}

/* Turns the rows' lengths, in `cursors`, into their starts, and finds each tile's first row. */
static int index_rows(struct trial *trial, hr_context *context, uint32_t *cursors,
                      struct matrix *matrix) {
    size_t rows = matrix->rows, tiles = matrix->spmv.tiles;
    uint32_t *starts = NULL;
    TRY(trial_host_alloc(trial, (rows + 1 + tiles + 1) * sizeof(uint32_t), &starts));
    uint32_t *tile_rows = starts + rows + 1;
    TRY(hr_memcpy(context, starts + 1, cursors, rows * sizeof(uint32_t), NULL));
    for (size_t row = 0; row < rows; row++)
        starts[row + 1] += starts[row];
    for (uint32_t tile = 0, row = 0; tile < tiles; tile++) {
        while (row < rows && starts[row] < tile * TILE_NONZEROS)
            row++;
        tile_rows[tile] = row;
    }
    tile_rows[tiles] = matrix->rows;
    TRY(hr_memcpy(context, cursors, starts, rows * sizeof(uint32_t), NULL));
    TRY(device_array(trial, context, rows + 1, starts, &matrix->spmv.row_starts));
    return device_array(trial, context, tiles + 1, tile_rows, &matrix->spmv.tile_rows);
}

static int save(struct trial *trial, hr_context *context, const char *from, uint64_t bytes,
                struct scratch_file *file) {
    size_t piece_bytes = bytes < copy_bytes ? bytes : copy_bytes; /* both are powers of two */
    void *piece = NULL;
    TRY(trial_alloc(trial, context, HR_MEMORY_PINNED, piece_bytes, &piece));
    for (uint64_t done = 0; done < bytes; done += piece_bytes) {
        TRY(hr_memcpy(context, piece, from + done, piece_bytes, NULL));
        TRY(file_append(file, piece, piece_bytes));
    }
    return 0;
}

int matrix_generate(struct trial *trial, hr_context *context, enum graph_kind kind, uint32_t scale,
                    struct scratch_file *file, struct matrix *matrix) {
    uint32_t rows = 1U << scale;
    struct matrix_arguments graph = {.scale = scale, .count = rows * DEGREE, .kind = kind};
    TRY(trial_alloc(trial, context, HR_MEMORY_DEVICE, matrix_bytes(scale), &graph.nonzeros));
    TRY(device_array(trial, context, rows, NULL, &graph.cursors));
    TRY(device_array(trial, context, rows, NULL, &graph.x));
    TRY(device_array(trial, context, rows, NULL, &graph.expected));
    *matrix = (struct matrix){.spmv = {.nonzeros = graph.nonzeros,
                                       .offset = file ? file->bytes : 0,
                                       .x = graph.x,
                                       .tiles = graph.count / TILE_NONZEROS},
                              .expected = graph.expected,
                              .rows = rows};
    TRY(device_array(trial, context, rows, NULL, &matrix->spmv.y));
    TRY(device_array(trial, context, matrix->spmv.tiles, NULL, &matrix->spmv.carries));

    hr_grid grid = hr_grid_for(context, graph.count);
    TRY(run_kernel(context, &bench_graph_count, grid, &graph));
    TRY(index_rows(trial, context, graph.cursors, matrix));
    TRY(run_kernel(context, &bench_graph_place, grid, &graph));
    return file ? save(trial, context, (const char *)graph.nonzeros, matrix_bytes(scale), file) : 0;
}
