/* Reads a text file or a pipe line by line, and words errors with the file's name and the line.
 * Lines end in LF, CRLF or CR. A UTF-8 byte-order mark is dropped. */
#ifndef APPS_COMMON_TEXT_H
#define APPS_COMMON_TEXT_H

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

#include "tensorfile/files.h"

enum {
    TEXT_MAX_LINE_BYTES = 1 << 20
};

typedef struct text_reader {
    FILE *file;
    const char *name;
    uint64_t line_number;
    uint64_t bytes_read;
    char *line; /* without its end or leading spaces. The caller may change it. */
    char *buffer;
    bool is_unended;   /* the last line that was read from the file had no line end */
    bool after_return; /* the last line ended in CR, so an LF that follows belongs to it */

    /* The lines since text_keep(), as one string after another. */
    char *kept;
    size_t kept_bytes;
    size_t replayed_bytes;
    uint64_t first_kept;
    bool keeps;
} text_reader;

/* Borrows `file` and `name`. */
int text_open(text_reader *text, FILE *file, const char *name);
void text_close(text_reader *text);

/* Moves to the next line. Returns 1, 0 at the end of the file, or a negative errno. */
int text_next(text_reader *text);

/* For looking ahead, in a pipe too. text_keep() remembers the current line, which must be
 * unchanged, and those that follow. After text_rewind(), text_next() gives them again. In between,
 * call text_next() only while text_can_keep(). This works once for a reader. */
int text_keep(text_reader *text);
bool text_can_keep(const text_reader *text);
void text_rewind(text_reader *text);

/* A copy of the current line, for free(). Sets an error if it returns NULL. */
char *text_copy_line(const text_reader *text);

/* Whether the text starts with # or %, but not with "#N/A" or its kin. */
bool text_starts_remark(const char *at);

/* Whether the current line is a remark alone, or Excel's "sep=;". */
bool text_is_comment(const text_reader *text);

/* Sets "NAME:LINE: MESSAGE" as the error, and returns -EINVAL. Bytes of the message that are not
 * printable ASCII are shown as \xNN, so it may quote the file. */
int text_error(const text_reader *text, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

#endif
