/* A table-driven option parser, which also writes --help and usage errors.
 *
 *     uint64_t cache = 0;
 *     const char *file = NULL;
 *     const option_spec options[] = {
 *         {.name = "cache", .size = &cache, .help = "size of the cache"},
 *         {0}};
 *     command_spec command = {.name = "headrace count", .usage = "FILE", .about = "Counts.",
 *                             .options = options, .operands = &file,
 *                             .min_operands = 1, .max_operands = 1};
 *     int status = options_parse(&command, argc, argv);
 *     if (status != OPTIONS_PARSED)
 *         return status; */
#ifndef APPS_COMMON_OPTIONS_H
#define APPS_COMMON_OPTIONS_H

#include <stdbool.h>
#include <stdint.h>

enum {
    OPTIONS_PARSED = -1, /* not an exit status: go on and run the command */
    EXIT_USAGE = 2
};

/* Set exactly one of the pointers: it gives the option's type and where its value goes. An option
 * that is not given leaves its value alone. A table ends with an entry that has no name. */
typedef struct option_spec {
    const char *name; /* without the dashes */
    const char *help;
    const char *placeholder; /* the value's name in --help. Default: one that suits the type. */
    bool *flag;
    const char **text;
    uint64_t *size;         /* "64KiB", above 0 */
    uint64_t *integer;      /* from `minimum` to `maximum` */
    uint32_t *milliseconds; /* typed in seconds, such as "0.5" */
    int *device;            /* for hr_options.device */
    uint64_t minimum;
    uint64_t maximum; /* 0 for no limit */
    char letter;      /* the short form, if any */
    bool required;
} option_spec;

typedef struct command_spec {
    const char *name;  /* "headrace gather" */
    const char *usage; /* what follows the name in the usage line */
    const char *about; /* paragraphs for --help, already wrapped */
    const option_spec *options;
    const option_spec *shared_options; /* a second table, or NULL */
    const char **operands;             /* room for `max_operands`; those not given are left alone */
    int min_operands;
    int max_operands;
} command_spec;

/* Reads argv[1] onward; options and operands may be mixed. Returns OPTIONS_PARSED, or the status to
 * exit with after it has printed --help or a usage error. */
int options_parse(const command_spec *command, int argc, char **argv);

/* Prints a usage error of the command called `name`, and returns EXIT_USAGE. */
int options_usage_error(const char *name, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* Prints a table's lines of --help. */
void options_print(const option_spec *options);

#endif
