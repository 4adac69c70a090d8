#include "apps/common/table_lines.h"

enum {
    LINE_MULTIPLE = 16,
    SMALLEST_LINE = 128,
    SECTOR_BYTES = 512, /* a smaller line saves no I/O, and costs more commands */
    PAGE_BYTES = 4096,
    LARGEST_LINE = 64 << 10, /* large enough for a drive's full rate */
    MIN_LINES = 64           /* so that threads seldom wait for a free line */
};

uint32_t store_line_for(uint64_t item_bytes, uint64_t cache_bytes) {
    uint64_t limit = LARGEST_LINE;
    while (cache_bytes && limit > SMALLEST_LINE && limit * MIN_LINES > cache_bytes)
        limit /= 2;
    if (item_bytes >= limit || limit <= SECTOR_BYTES)
        return (uint32_t)limit;

    /* A line of several items reads more than was asked for, which is free up to a page. */
    uint64_t line = item_bytes;
    while (line && (line % LINE_MULTIPLE || line < SECTOR_BYTES))
        line += item_bytes;
    if (line && line <= limit && (line == item_bytes || line <= PAGE_BYTES))
        return (uint32_t)line;

    for (line = SECTOR_BYTES; line < item_bytes;)
        line *= 2;
    return (uint32_t)line;
}

int table_open(hr_context *context, const table_source *source, unsigned flags,
               uint64_t cache_bytes, row_table *table) {
    table_opener opener = {
        .context = context, .flags = flags, .line_for = store_line_for, .cache_bytes = cache_bytes};
    return hr_tensorfile_open(&opener, source, table);
}
