/* Criteo's click logs: 13 counts and 26 hashed categories a row, perhaps after an id and a label.
 */
#ifndef APPS_DLRM_CRITEO_H
#define APPS_DLRM_CRITEO_H

#include "apps/common/fields.h"

enum {
    CRITEO_COUNTS = 13,
    CRITEO_CATEGORIES = 26,
    CRITEO_FEATURES = CRITEO_COUNTS + CRITEO_CATEGORIES,
    CRITEO_MAX_LEADING = 3, /* a data frame's index, an id and a label */
    CRITEO_GUESS_LEADING = -1,
    CRITEO_PREVIEW_LINES = 256
};

/* An empty cell reads as 0. */
typedef struct criteo_row {
    double counts[CRITEO_COUNTS];
    uint64_t categories[CRITEO_CATEGORIES];
} criteo_row;

/* Where a file keeps its features. */
typedef struct criteo_columns {
    int features[CRITEO_FEATURES];
    int label; /* -1 if none is known */
    int count;
} criteo_columns;

typedef struct criteo_reader {
    text_reader text;
    fields cells;
    char separator;
    criteo_columns columns;
    /* The first lines, which show the layout before any of them is read as a row. */
    struct criteo_line {
        char *text;
        uint64_t number;
    } preview[CRITEO_PREVIEW_LINES];
    int preview_count;
    int preview_next;
    bool has_short_rows; /* whose empty cells at the end have been cut off */
    uint64_t rows;
    uint64_t empty_categories;
} criteo_reader;

/* Borrows `file` and `name`. `leading` is the number of columns before the counts, where no header
 * names them. Close the reader even if this fails. */
int criteo_open(criteo_reader *reader, FILE *file, const char *name, int leading);
void criteo_close(criteo_reader *reader);

/* Returns 1, 0 at the end of the file, or a negative errno. */
int criteo_next(criteo_reader *reader, criteo_row *row);

#endif
