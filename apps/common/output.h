/* A command's output, which appears whole or not at all.
 *
 * A regular file, or a link to one, is replaced as headrace/files.h does it. Standard output ("-"),
 * FIFOs and devices cannot be replaced, so they are written as they are. One output may be open at
 * a time. */
#ifndef APPS_COMMON_OUTPUT_H
#define APPS_COMMON_OUTPUT_H

#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>

#include "headrace/files.h"

typedef struct output {
    FILE *stream;
    const char *name;
    hr_replacement *replacement; /* NULL if it is written as it is */
} output;

/* Fails if writing the output called `name` would change the file that `input` describes. */
int output_refuse_input(const char *name, const struct stat *input, const char *input_name);

/* Discard the output even if this fails. */
int output_open(output *out, const char *name);

/* For an output that copies from a store: makes it no more open than that store's files. */
int output_limit(output *out, const char *store_name);

int output_write(output *out, const void *data, size_t bytes);
int output_print(output *out, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Makes the file durable, and gives it its name. */
int output_commit(output *out);

/* Removes what has not been committed. Does nothing to a zeroed output. */
void output_discard(output *out);

#endif
