#include "api/shares.h"

#include <sys/param.h>

enum {
    ALIGNMENT = 128
};

/* The part of each that wants more than `level`, once the others have what they want. */
static uint64_t next_level(const hr_share *shares, uint32_t count, uint64_t bytes, uint64_t level) {
    uint32_t hungry = 0;
    for (uint32_t i = 0; i < count; ++i) {
        hungry += shares[i].bytes > level;
        bytes -= shares[i].bytes > level ? 0 : shares[i].bytes;
    }
    return hungry ? bytes / hungry : level;
}

void hr_shares_divide(hr_share *shares, uint32_t count, uint64_t bytes) {
    uint64_t level = 0;
    for (uint64_t next = 0; (next = next_level(shares, count, bytes, level)) > level;)
        level = next;
    uint64_t spare = bytes;
    for (uint32_t i = 0; i < count; ++i)
        spare -= MIN(shares[i].bytes, level);
    uint64_t start = 0;
    for (uint32_t i = 0; i < count; ++i) {
        uint64_t share = (MIN(shares[i].bytes, level) + spare / count) / ALIGNMENT * ALIGNMENT;
        shares[i] = (hr_share){start, share};
        start += share;
    }
}
