#include "ram/copier.h"

#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "base/clock.h"

enum {
    MARGIN = 64, /* before and after what is packed, which unpacking may read */
    FILE_BYTES = HR_COPIER_BYTES + 2 * MARGIN,
    SUSPECT_TIME = 100 * HR_MICROSECOND /* A quicker copy is not worth asking about. */
};

bool hr_copier_open(hr_copier *copier) {
    if (copier->buffer || copier->failed)
        return !copier->failed;
    void *buffer = MAP_FAILED;
    copier->descriptor = memfd_create("headrace", MFD_CLOEXEC);
    /* As a standard descriptor that the program had closed, it would get its printing. */
    if (copier->descriptor > STDERR_FILENO && ftruncate(copier->descriptor, FILE_BYTES) == 0)
        buffer = mmap(NULL, FILE_BYTES, PROT_READ, MAP_SHARED, copier->descriptor, 0);
    copier->failed = buffer == MAP_FAILED;
    if (!copier->failed)
        copier->buffer = buffer;
    else if (copier->descriptor >= 0)
        close(copier->descriptor);
    return !copier->failed;
}

void hr_copier_close(hr_copier *copier) {
    if (!copier->buffer)
        return;
    munmap(copier->buffer, FILE_BYTES);
    close(copier->descriptor);
    copier->buffer = NULL;
}

hr_copy_outcome hr_copier_pack(hr_copier *copier, const struct iovec *ranges, int count,
                               size_t bytes) {
    uint64_t began = hr_now();
    if (pwritev(copier->descriptor, ranges, count, MARGIN) != (ssize_t)bytes)
        return HR_COPY_FAILED;
    struct rusage usage;
    if (hr_now() - began < SUSPECT_TIME || getrusage(RUSAGE_THREAD, &usage) != 0 ||
        usage.ru_majflt == copier->major_faults)
        return HR_COPY_DONE;
    copier->major_faults = usage.ru_majflt;
    return HR_COPY_FROM_DRIVE;
}

#ifdef __SSE2__
/* An ordinary store first fetches its cache line, which takes longer than the rest of the copy. */
static void stream(const char *packed, const struct iovec *ranges, char *const *places, int count) {
    for (int i = 0; i < count; packed += ranges[i++].iov_len) {
        size_t skew = (uintptr_t)places[i] % HR_COPIER_UNIT;
        for (size_t at = 0; at < skew + ranges[i].iov_len; at += HR_COPIER_UNIT)
            _mm_stream_si128((__m128i *)(places[i] - skew + at),
                             _mm_loadu_si128((const __m128i *)(packed - skew + at)));
    }
    _mm_sfence(); /* A release does not order such stores. */
}
#endif

void hr_copier_unpack(const hr_copier *copier, const struct iovec *ranges, char *const *places,
                      int count) {
    const char *packed = copier->buffer + MARGIN;
#ifdef __SSE2__
    if (copier->for_gpu) {
        stream(packed, ranges, places, count);
        return;
    }
#endif
    for (int i = 0; i < count; packed += ranges[i++].iov_len)
        memcpy(places[i], packed, ranges[i].iov_len);
}
