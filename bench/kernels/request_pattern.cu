/* Beside bench_requests, kernels that make no device call would triple its registers. */
#include "kernels/requests.h"

#include "kernels/lanes.h"

BENCH_INLINE uint64_t word_count(const struct request_arguments *arguments) {
    return (uint64_t)arguments->count * (arguments->bytes / sizeof(uint64_t));
}

BENCH_INLINE uint64_t wanted_word(const struct request_arguments *arguments, uint64_t index) {
    uint32_t words = arguments->bytes / sizeof(uint64_t);
    uint64_t first = offset_of(arguments, (uint32_t)(index / words)) / sizeof(uint64_t);
    return file_word(first + index % words, arguments->generation);
}

HR_KERNEL(bench_requests_fill, struct request_arguments) {
    for (uint64_t i = thread.index; i < word_count(&arguments); i += thread.count)
        arguments.buffer[i] = wanted_word(&arguments, i);
}

HR_KERNEL(bench_requests_check, struct request_arguments) {
    uint32_t wrong = 0;
    for (uint64_t i = thread.index; i < word_count(&arguments); i += thread.count) {
        wrong += arguments.buffer[i] != wanted_word(&arguments, i);
        arguments.buffer[i] = 0;
    }
    if (wrong)
        fetch_add(arguments.wrong_words, wrong);
}
