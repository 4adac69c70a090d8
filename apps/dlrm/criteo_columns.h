/* Finds the features' columns: by their names, or else by what the cells look like. */
#ifndef APPS_DLRM_CRITEO_COLUMNS_H
#define APPS_DLRM_CRITEO_COLUMNS_H

#include "apps/dlrm/criteo.h"

/* Whether a cell is empty, or says that it is. */
bool criteo_is_missing(const char *cell);

/* Returns false unless the cell is a hexadecimal number of up to 64 bits. */
bool criteo_read_hash(const char *cell, uint64_t *hash);

/* Returns 1 and the columns if the cells name features, 0 if they do not, or a negative errno. */
int criteo_read_header(const text_reader *text, const fields *cells, criteo_columns *columns);

/* Whether the cells are a header of other names, or of column numbers. */
bool criteo_is_other_header(const fields *cells);

criteo_columns criteo_columns_after(int leading);

/* What speaks against each number of leading columns. */
typedef struct criteo_evidence {
    uint64_t misfits[CRITEO_MAX_LEADING + 1];
    bool odd_hashes[CRITEO_MAX_LEADING + 1]; /* not of Criteo's eight digits */
    int widest;
} criteo_evidence;

void criteo_weigh(criteo_evidence *evidence, const fields *cells);

/* Returns the number of leading columns, or CRITEO_GUESS_LEADING if the rows leave it open. */
int criteo_judge(const criteo_evidence *evidence);

#endif
