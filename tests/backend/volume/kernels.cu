#include "backend/volume/kernels.h"

#include "headrace/kernel.h"
#include "support/pattern.h"

HR_INLINE uint64_t record_word(uint64_t record, uint32_t word, uint32_t generation) {
    return generation ? pattern_word(((uint64_t)generation << 40) + record * RECORD_WORDS + word)
                      : 0;
}

/* Failures reach the test through hr_sync(). */
HR_KERNEL(write_records, record_arguments) {
    uint64_t words[RECORD_WORDS];
    for (uint64_t i = thread.index * arguments.every; i < arguments.records;
         i += thread.count * arguments.every) {
        for (uint32_t word = 0; word < RECORD_WORDS; ++word)
            words[word] = record_word(i, word, arguments.generation);
        hr_write(arguments.view, i * sizeof words, sizeof words, words);
    }
}

HR_KERNEL(check_records, record_arguments) {
    uint64_t words[RECORD_WORDS];
    for (uint64_t i = thread.index; i < arguments.records; i += thread.count) {
        uint32_t generation = arguments.generation - (i % arguments.every != 0);
        uint32_t wrong = hr_read(arguments.view, i * sizeof words, sizeof words, words) != 0;
        for (uint32_t word = 0; word < RECORD_WORDS && !wrong; ++word)
            wrong = words[word] != record_word(i, word, generation);
        arguments.wrong[i] = wrong;
    }
}
