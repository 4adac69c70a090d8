#include "api/core/plain.h"

#include "headrace/device.h"

static __global__ void load_words(hr_view view, uint64_t *words) {
    hr_load_u64(view, threadIdx.x, &words[threadIdx.x]);
}

static __global__ void start_words(hr_view view, uint64_t *words) {
    hr_read_uncached(view, threadIdx.x * sizeof *words, sizeof *words, &words[threadIdx.x]);
}

static __global__ void newcomer(uint64_t *word) {
    ++*word;
}

int launch_load_words(hr_view view, uint64_t *words, uint32_t count, void *stream) {
    load_words<<<1, count, 0, (cudaStream_t)stream>>>(view, words);
    return cudaGetLastError();
}

int launch_start_words(hr_view view, uint64_t *words, uint32_t count, void *stream) {
    start_words<<<1, count, 0, (cudaStream_t)stream>>>(view, words);
    return cudaGetLastError();
}

int launch_newcomer(uint64_t *word, void *stream) {
    newcomer<<<1, 1, 0, (cudaStream_t)stream>>>(word);
    return cudaGetLastError();
}
