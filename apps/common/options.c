#include "apps/common/options.h"

#include <ctype.h>
#include <errno.h>
#include <getopt.h>
#include <inttypes.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "headrace/headrace.h"

enum {
    MAX_OPTIONS = 48,
    FIRST_LONG_CODE = UCHAR_MAX + 1, /* getopt's codes for options that have no letter */
    OPERAND_CODE = 1,
    NAME_COLUMNS = 20,
    MILLISECONDS_PER_SECOND = 1000
};

/* A command's tables in the form that getopt_long() takes. */
typedef struct parser {
    const option_spec *specs[MAX_OPTIONS];
    bool given[MAX_OPTIONS];
    struct option longs[MAX_OPTIONS + 1];
    char letters[sizeof "-:" + (size_t)2 * MAX_OPTIONS];
    int count;
} parser;

int options_usage_error(const char *name, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fprintf(stderr, "%s: ", name);
    vfprintf(stderr, format, arguments);
    fprintf(stderr, "\nTry '%s --help'.\n", name);
    va_end(arguments);
    return EXIT_USAGE;
}

static const char *placeholder_of(const option_spec *option) {
    if (option->placeholder)
        return option->placeholder;
    if (option->size)
        return "SIZE";
    if (option->integer)
        return "N";
    if (option->milliseconds)
        return "SECONDS";
    if (option->device)
        return "DEVICE";
    return option->text ? "TEXT" : "";
}

void options_print(const option_spec *options) {
    for (const option_spec *option = options; option && option->name; ++option) {
        if (option->letter)
            printf("  -%c, ", option->letter);
        else
            printf("      ");
        int used = printf("--%s %s", option->name, placeholder_of(option));
        printf("%*s %s\n", used < NAME_COLUMNS ? NAME_COLUMNS - used : 0, "", option->help);
    }
}

static int read_integer(const option_spec *option, const char *text) {
    uint64_t maximum = option->maximum ? option->maximum : UINT64_MAX;
    char *end = NULL;
    errno = 0;
    uint64_t value = strtoull(text, &end, 10);
    if (!isdigit((unsigned char)*text) || *end || errno || value < option->minimum ||
        value > maximum)
        return hr_set_error(-EINVAL, "'%s' is not a whole number from %" PRIu64 " to %" PRIu64,
                            text, option->minimum, maximum);
    *option->integer = value;
    return 0;
}

static int read_seconds(const char *text, uint32_t *milliseconds) {
    char *end = NULL;
    double value = strtod(text, &end) * MILLISECONDS_PER_SECOND;
    if (*end || !(value >= 1 && value <= UINT32_MAX))
        return hr_set_error(-EINVAL, "'%s' is not a number of seconds from 0.001 to %u", text,
                            UINT32_MAX / MILLISECONDS_PER_SECOND);
    *milliseconds = (uint32_t)value;
    return 0;
}

static int read_value(const option_spec *option, const char *text) {
    if (option->flag) {
        *option->flag = true;
        return 0;
    }
    if (!*text)
        return hr_set_error(-EINVAL, "the value is empty");
    if (option->integer)
        return read_integer(option, text);
    if (option->milliseconds)
        return read_seconds(text, option->milliseconds);
    if (option->device)
        return hr_parse_device(text, option->device);
    if (option->size) {
        int status = hr_parse_size(text, option->size);
        return status || *option->size ? status : hr_set_error(-EINVAL, "the size must not be 0");
    }
    *option->text = text;
    return 0;
}

static bool add_options(parser *state, const option_spec *options) {
    for (const option_spec *option = options; option && option->name; ++option) {
        if (state->count == MAX_OPTIONS)
            return false;
        int code = option->letter ? option->letter : FIRST_LONG_CODE + state->count;
        state->specs[state->count] = option;
        state->longs[state->count++] = (struct option){
            option->name, option->flag ? no_argument : required_argument, NULL, code};
        if (option->letter) {
            char *end = strchr(state->letters, '\0');
            end[0] = option->letter;
            end[1] = option->flag ? '\0' : ':';
        }
    }
    return true;
}

/* Gives the index of the option that getopt calls `code`, or -1. */
static int index_of(const parser *state, int code) {
    for (int i = 0; i < state->count; ++i)
        if (state->longs[i].val == code)
            return i;
    return -1;
}

/* Deals with one option that getopt has returned; `word` is where it was typed. */
static int take_option(const command_spec *command, parser *state, int code, const char *word) {
    bool refused = code == '?' || code == ':';
    int index = index_of(state, refused ? optopt : code);
    if (index < 0 && optopt)
        return options_usage_error(command->name, "unknown option '-%c'", optopt);
    if (index < 0)
        return options_usage_error(command->name, "unknown option '%s'", word);
    const option_spec *option = state->specs[index];
    if (refused)
        return options_usage_error(command->name, "--%s %s value", option->name,
                                   option->flag ? "takes no" : "needs a");
    if (read_value(option, optarg))
        return options_usage_error(command->name, "--%s: %s", option->name, hr_last_error());
    state->given[index] = true;
    return OPTIONS_PARSED;
}

static int take_operand(const command_spec *command, int *count, const char *word) {
    if (*count == command->max_operands)
        return options_usage_error(command->name, "unexpected argument '%s'", word);
    command->operands[(*count)++] = word;
    return OPTIONS_PARSED;
}

static int check_complete(const command_spec *command, const parser *state, int operands) {
    if (operands < command->min_operands)
        return options_usage_error(command->name, "an argument is missing: expected %s",
                                   command->usage);
    for (int i = 0; i < state->count; ++i)
        if (state->specs[i]->required && !state->given[i])
            return options_usage_error(command->name, "--%s %s is required", state->specs[i]->name,
                                       placeholder_of(state->specs[i]));
    return OPTIONS_PARSED;
}

int options_parse(const command_spec *command, int argc, char **argv) {
    bool help = false;
    const option_spec built_in[] = {
        {.name = "help", .letter = 'h', .flag = &help, .help = "show this help"}, {0}};
    /* "-" keeps operands in order even under POSIXLY_CORRECT, and ":" silences getopt. */
    parser state = {.letters = "-:"};
    if (!add_options(&state, command->options) || !add_options(&state, command->shared_options) ||
        !add_options(&state, built_in))
        return options_usage_error(command->name, "it has more than %d options", MAX_OPTIONS);

    int status = OPTIONS_PARSED;
    int operands = 0;
    optind = 0;
    while (status == OPTIONS_PARSED && !help) {
        int code = getopt_long(argc, argv, state.letters, state.longs, NULL);
        if (code == -1)
            break;
        status = code == OPERAND_CODE ? take_operand(command, &operands, optarg)
                                      : take_option(command, &state, code, argv[optind - 1]);
    }
    if (help) {
        printf("Usage: %s %s\n\n%s\n\nOptions:\n", command->name, command->usage, command->about);
        options_print(command->options);
        options_print(command->shared_options);
        options_print(built_in);
        return EXIT_SUCCESS;
    }
    for (int i = optind; status == OPTIONS_PARSED && i < argc; ++i)
        status = take_operand(command, &operands, argv[i]);
    return status == OPTIONS_PARSED ? check_complete(command, &state, operands) : status;
}
