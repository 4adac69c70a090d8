/* Ordinary CUDA kernels, launched with <<<>>>. Each launcher gives a cudaError_t. */
#ifndef TESTS_API_CORE_PLAIN_H
#define TESTS_API_CORE_PLAIN_H

#include "headrace/types.h"

#ifdef __cplusplus
extern "C" {
#endif

/* One block, in which thread i loads word i of the store into `words[i]`. */
int launch_load_words(hr_view view, uint64_t *words, uint32_t count, void *stream);

/* One block, in which thread i starts to read word i into `words[i]`, and does not wait for it. */
int launch_start_words(hr_view view, uint64_t *words, uint32_t count, void *stream);

/* Adds one to `*word`. Only one test may call it, since that test needs its first launch. */
int launch_newcomer(uint64_t *word, void *stream);

#ifdef __cplusplus
}
#endif

#endif
