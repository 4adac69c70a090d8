/* What the fuzz targets share. A failed cmocka assertion aborts, so that the input is kept. */
#ifndef TESTS_FUZZ_INPUT_H
#define TESTS_FUZZ_INPUT_H

#include "support/scratch.h"

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "headrace/headrace.h"

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* What is left of an input. seeds.py knows how each target divides its own. */
typedef struct input {
    const uint8_t *data;
    size_t size;
} input;

/* Begins a run, with no error left from the last. */
input input_start(const uint8_t *data, size_t size);

/* Takes a little-endian number. Bytes past the end are zeros. */
uint64_t input_number(input *from, size_t bytes);

/* Takes up to `bytes`. */
input input_part(input *from, size_t bytes);

/* The next three are for the caller to free or close. */

/* The bytes up to the first NUL, with no room to spare. */
char *input_string(input from);

/* `before`, the input, and `zeros` more bytes, with no room to spare. */
uint8_t *input_framed(input before, input from, size_t zeros, input *whole);

/* A regular file in memory, or else a stream that has no size, as a pipe has none. */
FILE *input_file(input from, bool regular);

/* A refusal has a message, which passes none of the file's control characters to the terminal. */
void assert_explained(int status);

#endif
