/* A command's output, which appears whole or not at all.
 *
 * A regular file is written under a temporary name beside it, and renamed when it is complete. A
 * symbolic link is followed and kept. Standard output ("-"), FIFOs and devices cannot be replaced,
 * so they are written as they are. One output may be open at a time. */
#ifndef CLI_OUTPUT_H
#define CLI_OUTPUT_H

#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>

typedef struct output {
    FILE *stream;
    const char *name;
    char target[PATH_MAX]; /* the file to replace, or "" */
} output;

/* Fails if writing the output called `name` would change the file that `input` describes. */
int output_refuse_input(const char *name, const struct stat *input, const char *input_name);

/* Discard the output even if this fails. */
int output_open(output *out, const char *name);

int output_write(output *out, const void *data, size_t bytes);
int output_print(output *out, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Makes the file durable, and gives it its name. */
int output_commit(output *out);

/* Removes what has not been committed. Does nothing to a zeroed output. */
void output_discard(output *out);

#endif
