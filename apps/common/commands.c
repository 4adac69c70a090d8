#include "apps/common/commands.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "apps/common/job.h"
#include "headrace/headrace.h"

static void print_help(const char *name, const char *about, const subcommand *commands,
                       const option_spec *options) {
    printf("Usage: %s [OPTIONS] COMMAND ...\n\n%s\n\nCommands:\n", name, about);
    for (; commands->name; ++commands)
        printf("  %-8s %s\n", commands->name, commands->help);
    printf("\nOptions, before or after a command that takes them:\n");
    options_print(options);
    printf("\n'%s COMMAND --help' describes a command, and 'headrace --version' gives the version."
           "\nThe exit status is 0 on success, 1 on failure, and 2 for a usage error.\n",
           name);
}

/* The words that an option takes up, itself included; 0 if it is not in the table. */
static int option_words(const option_spec *options, const char *word) {
    for (; options->name; ++options) {
        size_t length = strlen(options->name);
        bool is_long = word[1] == '-' && strncmp(word + 2, options->name, length) == 0;
        if (is_long && word[2 + length] == '=')
            return 1;
        if (is_long ? !word[2 + length] : word[1] && word[1] == options->letter && !word[2])
            return options->flag ? 1 : 2;
    }
    return 0;
}

int commands_dispatch(const char *name, const char *about, const subcommand *commands, int argc,
                      char **argv) {
    job unused;
    job_init(&unused);
    int at = 1;
    for (int words = 0; at < argc && argv[at][0] == '-'; at += words) {
        if (strcmp(argv[at], "--help") == 0 || strcmp(argv[at], "-h") == 0) {
            print_help(name, about, commands, unused.options);
            return EXIT_SUCCESS;
        }
        if (strcmp(argv[at], "--version") == 0) {
            printf("headrace %s\n", hr_version());
            return EXIT_SUCCESS;
        }
        if (!(words = option_words(unused.options, argv[at])))
            return options_usage_error(name, "unknown option '%s' before the command", argv[at]);
    }
    if (at >= argc)
        return options_usage_error(name, "a command is missing");

    char *word = argv[at];
    memmove(argv + 2, argv + 1, (size_t)(at - 1) * sizeof *argv);
    argv[1] = word;
    for (; commands->name; ++commands)
        if (strcmp(word, commands->name) == 0)
            return commands->run(argc - 1, argv + 1);
    return options_usage_error(name, "unknown command '%s'", word);
}
