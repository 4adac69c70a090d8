/* The 26 embedding tables, as parts of one store, so that one call looks up a whole batch. */
#ifndef APPS_DLRM_TABLES_H
#define APPS_DLRM_TABLES_H

#include "apps/common/file_io.h"
#include "apps/dlrm/criteo.h"
#include "apps/scan/matrix.h"
#include "headrace/rows.h"

typedef struct dlrm_tables {
    /* An id names a piece of the store. That is an embedding, unless the tables lie at distances
     * which are not whole embeddings: then an embedding is several pieces in a row. */
    hr_rows pieces;
    uint32_t embedding_pieces;
    uint32_t width;
    number_format format;
    uint64_t first_pieces[CRITEO_CATEGORIES];
    uint64_t rows[CRITEO_CATEGORIES];
} dlrm_tables;

/* Gives each table a 26th of the matrix's rows, in order. Any that remain are unused. */
int dlrm_tables_divide(dlrm_tables *tables, const number_matrix *matrix);

/* Writes generated tables of `rows` each into an open file, and opens that as their store. */
int dlrm_tables_generate(dlrm_tables *tables, hr_context *context, const temporary *file,
                         uint64_t rows, uint32_t width, uint64_t seed, uint64_t cache_bytes);

/* The model's inputs for a row: 13 numbers, and 26 * embedding_pieces ids. A category takes the
 * row of its table that is its hash modulo the table's size. */
void dlrm_encode(const dlrm_tables *tables, const criteo_row *row, float *dense, int64_t *ids);

#endif
