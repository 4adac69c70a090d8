#include "backend/file/page_cache.h"

#include <fcntl.h>
#include <stdbool.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <sys/uio.h>
#include <unistd.h>

#include "base/clock.h"

enum {
    MAX_SAMPLES = 128,
    BEYOND_ANY_FOLIO = 1 << 18 /* pages past the file's end */
};

ssize_t hr_page_cache_read(int descriptor, void *buffer, size_t bytes, uint64_t offset) {
    struct iovec vector = {buffer, bytes};
    return preadv2(descriptor, &vector, 1, (off_t)offset, RWF_NOWAIT);
}

/* Returns 1 if mincore() calls the page cached, 0 if not, and -1 if it fails. The page is never
 * touched, so a truncated file raises no SIGBUS. */
static int ask_mincore(int descriptor, uint64_t offset) {
    void *page = mmap(NULL, 1, PROT_READ, MAP_SHARED, descriptor, (off_t)offset);
    if (page == MAP_FAILED)
        return -1;
    unsigned char state = 0;
    int answer = mincore(page, 1, &state) ? -1 : state & 1;
    munmap(page, 1);
    return answer;
}

static long sectors_read_by_thread(void) {
    struct rusage usage = {0};
    getrusage(RUSAGE_THREAD, &usage);
    return usage.ru_inblock;
}

/* A read that does not wait still starts to fetch the page, and succeeds if the drive is quick. */
static bool reads_without_drive(int descriptor, uint64_t offset) {
    long before = sectors_read_by_thread();
    char byte = 0;
    return hr_page_cache_read(descriptor, &byte, 1, offset) == 1 &&
           sectors_read_by_thread() == before;
}

uint32_t hr_page_cache_percent(int descriptor, uint64_t file_bytes, uint64_t start,
                               uint64_t bytes) {
    uint64_t page_bytes = (uint64_t)sysconf(_SC_PAGESIZE);
    uint64_t pages = howmany(start % page_bytes + bytes, page_bytes);
    uint64_t samples = MIN(pages, MAX_SAMPLES);
    if (!samples)
        return 0;
    /* To a user who may not write the file, mincore() calls every page cached, even one that does
     * not exist. Reads that do not wait tell the truth. They also fetch the pages that they miss,
     * so they go without read-ahead, and to different pages each time. */
    bool truthful =
        ask_mincore(descriptor, (file_bytes / page_bytes + BEYOND_ANY_FOLIO) * page_bytes) == 0;
    uint64_t stride = pages / samples;
    uint64_t first = start / page_bytes + (truthful ? stride / 2 : hr_now() % stride);
    posix_fadvise(descriptor, 0, 0, POSIX_FADV_RANDOM);
    uint64_t cached = 0;
    for (uint64_t i = 0; i < samples; ++i) {
        uint64_t offset = (i * pages / samples + first) * page_bytes;
        cached += truthful ? ask_mincore(descriptor, offset) == 1
                           : reads_without_drive(descriptor, offset);
    }
    posix_fadvise(descriptor, 0, 0, POSIX_FADV_NORMAL);
    return (uint32_t)(cached * HR_WHOLLY_CACHED / samples);
}
