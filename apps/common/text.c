#include "apps/common/text.h"

#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "headrace/headrace.h"

enum {
    MESSAGE_BYTES = 1024
};

static const char byte_order_mark[] = "\xEF\xBB\xBF";

/* Files that users take for text, by their first bytes. */
static const struct {
    const char *start;
    const char *advice;
} other_formats[] = {
    {"\xFF\xFE", "is UTF-16 text; save it as UTF-8"},
    {"\xFE\xFF", "is UTF-16 text; save it as UTF-8"},
    {"\x1F\x8B", "is compressed with gzip; decompress it first"},
    {"BZh", "is compressed with bzip2; decompress it first"},
    {"\xFD\x37zXZ", "is compressed with xz; decompress it first"},
    {"\x28\xB5\x2F\xFD", "is compressed with zstd; decompress it first"},
    {"PK\x03\x04", "is a zip archive, such as .npz or .xlsx; extract or export its content first"},
    {"\xD0\xCF\x11\xE0", "is an Office file, such as .xls; export it as CSV first"},
    {"PAR1\x15", "is a Parquet file; export it as CSV first"},
    {"\x93NUMPY", "is an .npy file, not text"},
    {"version https://git-lfs", "is a Git LFS pointer; fetch the file with 'git lfs pull'"}};

int text_open(text_reader *text, FILE *file, const char *name) {
    *text = (text_reader){.file = file, .name = name};
    text->buffer = allocate(TEXT_MAX_LINE_BYTES + 1, 1, "a line of text");
    return text->buffer ? 0 : -ENOMEM;
}

void text_close(text_reader *text) {
    free(text->buffer);
    free(text->kept);
    text->buffer = text->kept = NULL;
}

static bool starts_with(const char *text, const char *start) {
    return strncmp(text, start, strlen(start)) == 0;
}

static int refuse_other_formats(const text_reader *text) {
    for (size_t i = 0; i < sizeof other_formats / sizeof *other_formats; ++i)
        if (starts_with(text->buffer, other_formats[i].start))
            return hr_set_error(-EINVAL, "%s %s", text->name, other_formats[i].advice);
    return 0;
}

static int read_line(text_reader *text) {
    FILE *file = text->file;
    char *buffer = text->buffer;
    int byte = getc_unlocked(file);
    if (byte == '\n' && text->after_return) {
        ++text->bytes_read;
        byte = getc_unlocked(file);
    }
    size_t length = 0;
    for (; byte > 0 && byte != '\n' && byte != '\r' && length < TEXT_MAX_LINE_BYTES; ++length) {
        buffer[length] = (char)byte;
        byte = getc_unlocked(file);
    }
    if (byte == EOF && ferror(file))
        return file_error("read", text->name);
    if (byte == EOF && !length)
        return 0;
    buffer[length] = '\0';
    text->is_unended = byte == EOF;
    text->after_return = byte == '\r';
    text->bytes_read += length + (byte != EOF);

    int status = ++text->line_number == 1 ? refuse_other_formats(text) : 0;
    if (status)
        return status;
    if (!byte)
        return text_error(
            text,
            "a NUL byte: this file is binary, damaged, or UTF-16 text that must be saved as UTF-8");
    if (byte != EOF && byte != '\n' && byte != '\r')
        return text_error(text, "the line is longer than %d bytes", TEXT_MAX_LINE_BYTES);
    /* Files that were joined have a mark on later lines too. */
    if (starts_with(buffer, byte_order_mark))
        buffer += strlen(byte_order_mark);
    text->line = buffer + strspn(buffer, " ");
    return 1;
}

static void keep_line(text_reader *text) {
    size_t bytes = strlen(text->line) + 1;
    memcpy(text->kept + text->kept_bytes, text->line, bytes);
    text->replayed_bytes = text->kept_bytes += bytes;
}

int text_next(text_reader *text) {
    if (text->replayed_bytes < text->kept_bytes) {
        const char *line = text->kept + text->replayed_bytes;
        size_t bytes = strlen(line) + 1;
        text->line = memcpy(text->buffer, line, bytes);
        text->replayed_bytes += bytes;
        ++text->line_number;
        return 1;
    }
    int status = read_line(text);
    if (status > 0 && text->keeps)
        keep_line(text);
    return status;
}

int text_keep(text_reader *text) {
    if (!(text->kept = allocate(2, TEXT_MAX_LINE_BYTES + 1, "some lines of text")))
        return -ENOMEM;
    text->keeps = true;
    text->first_kept = text->line_number;
    keep_line(text);
    return 0;
}

bool text_can_keep(const text_reader *text) {
    return text->kept_bytes <= TEXT_MAX_LINE_BYTES;
}

void text_rewind(text_reader *text) {
    text->keeps = false;
    text->replayed_bytes = 0;
    text->line_number = text->first_kept - 1;
}

char *text_copy_line(const text_reader *text) {
    size_t bytes = strlen(text->line) + 1;
    char *copy = allocate(bytes, 1, "a line of text");
    return copy ? memcpy(copy, text->line, bytes) : NULL;
}

bool text_starts_remark(const char *at) {
    /* A spreadsheet writes these in place of a number. Skipping them would lose data. */
    static const char *const failed_cells[] = {"#N/A",  "#DIV/0!", "#NAME?",  "#NULL!", "#NUM!",
                                               "#REF!", "#VALUE!", "#SPILL!", "#CALC!", "#ERROR!"};
    for (size_t i = 0; *at == '#' && i < sizeof failed_cells / sizeof *failed_cells; ++i)
        if (starts_with(at, failed_cells[i]))
            return false;
    return *at == '#' || *at == '%';
}

/* Excel reads, and some exports write, a first line such as "sep=;". */
static bool names_separator(const char *line) {
    return strncasecmp(line, "sep=", strlen("sep=")) == 0 && strlen(line) == strlen("sep=;");
}

bool text_is_comment(const text_reader *text) {
    return text_starts_remark(text->line + strspn(text->line, " \t")) ||
           names_separator(text->line);
}

int text_error(const text_reader *text, const char *format, ...) {
    char message[MESSAGE_BYTES];
    char shown[MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    text_escape(shown, sizeof shown, message, strlen(message));
    return hr_set_error(-EINVAL, "%s:%" PRIu64 ": %s", text->name, text->line_number, shown);
}
