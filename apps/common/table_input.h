/* What the commands that read a table share: the options that describe it, and its protection. */
#ifndef APPS_COMMON_TABLE_INPUT_H
#define APPS_COMMON_TABLE_INPUT_H

#include "apps/common/job.h"
#include "tensorfile/table.h"

typedef struct table_input {
    table_source source; /* The command sets its name. */
    const char *type;
    const char *shape;
    const char *offset;
    bool resident;
    row_table table;
} table_input;

/* Entries of a command's table of options. */
/* clang-format off */
#define TABLE_INPUT_OPTIONS(input)                                                                 \
    {"tensor", "which tensor of a safetensors file or index", "NAME",                              \
     .text = &(input).source.tensor},                                                              \
    {"dtype", "of a headerless array, such as float32 or bfloat16", "TYPE", .text = &(input).type},\
    {"shape", "its shape, such as 1000,384; -1,384 infers the rows", "SIZES",                      \
     .text = &(input).shape},                                                                      \
    {"offset", "the bytes before its first row (default: 0)", "SIZE", .text = &(input).offset},    \
    {"resident", "map the table for the device; it must fit in memory", .flag = &(input).resident}
/* clang-format on */

/* Reads those options, once all are known. A failure is a usage error. */
int table_input_parse(table_input *input);

/* hr_open()'s flags. */
unsigned table_input_flags(const table_input *input);

/* Opens the table for the job to watch, and fails if the job's output is one of its shards. Close
 * the table even so. */
int table_input_open(table_input *input, job *work);

#endif
