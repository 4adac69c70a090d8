/* headrace report */
#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "apps/common/options.h"
#include "apps/common/output.h"
#include "cli/data/commands.h"
#include "headrace/headrace.h"
#include "tensorfile/files.h"

#define COMMAND "headrace report"

enum {
    MAX_FILES = 64
};

typedef struct request {
    const char *files[MAX_FILES + 1]; /* ends with NULL */
    const char *output;
    const char *chart;
    bool list;
} request;

#ifdef REPORT_WITH_JANSSON

#include "report/page.h"
#include "report/svg.h"

enum {
    FOUND = 1
};

typedef struct search {
    const char *name; /* NULL lists them all */
    FILE *out;
} search;

static int consider(const chart *shown, void *state) {
    const search *wanted = state;
    if (!wanted->name)
        fprintf(wanted->out, "%s\n", shown->name);
    if (!wanted->name || strcmp(wanted->name, shown->name))
        return 0;
    svg_write(wanted->out, shown, true);
    return FOUND;
}

static int write_charts(FILE *out, const results *all, const char *name) {
    search wanted = {name, out};
    planner *plan = planner_create(consider, &wanted);
    int status = plan ? 0 : -ENOMEM;
    for (size_t i = 0; !status && i < all->count; ++i)
        status = planner_run(plan, &all->figures[i]);
    planner_free(plan);
    if (!status && name)
        return hr_set_error(-ENOENT, "no chart is called '%s'; --list names them", name);
    return status == FOUND ? 0 : status;
}

static int read_file(results *all, const char *name, const char *output_name) {
    bool standard = strcmp(name, "-") == 0;
    FILE *stream = standard ? stdin : fopen(name, "rbe");
    const char *shown = standard ? "standard input" : name;
    struct stat file;
    int status = !stream || fstat(fileno(stream), &file)
                     ? file_error("open", shown)
                     : output_refuse_input(output_name, &file, shown);
    if (!status)
        status = results_read(all, stream, shown);
    if (stream && !standard)
        fclose(stream);
    return status;
}

static int make_report(const request *asked) {
    results *all = allocate(1, sizeof *all, "the results");
    if (!all)
        return -ENOMEM;
    output out = {0};
    int status = 0;
    for (const char *const *name = asked->files; !status && *name; ++name)
        status = read_file(all, *name, asked->output);
    if (!status)
        status = output_open(&out, asked->output);
    if (!status)
        status = asked->list || asked->chart ? write_charts(out.stream, all, asked->chart)
                                             : page_write(out.stream, all);
    if (!status && ferror(out.stream))
        status = file_error("write", out.name);
    if (!status)
        status = output_commit(&out);
    output_discard(&out);
    results_free(all);
    free(all);
    return status;
}

#else

static int make_report(const request *asked) {
    (void)asked;
    return hr_set_error(-ENOTSUP, "reading results needs Jansson, which this build lacks");
}

#endif

/* The message may quote a file, whose bytes must not steer the terminal. */
static int complain(void) {
    fputs(COMMAND ": ", stderr);
    for (const unsigned char *at = (const unsigned char *)hr_last_error(); *at; ++at) {
        bool high_control = at[0] == 0xC2 && at[1] >= 0x80 && at[1] < 0xA0;
        fputc(high_control || iscntrl(*at) ? '?' : *at, stderr);
        at += high_control;
    }
    fputc('\n', stderr);
    return EXIT_FAILURE;
}

int report_main(int argc, char **argv) {
    request asked = {0};
    const option_spec options[] = {
        {.name = "output",
         .letter = 'o',
         .text = &asked.output,
         .placeholder = "FILE",
         .help = "the page or chart to write, or - for standard output"},
        {.name = "chart",
         .text = &asked.chart,
         .placeholder = "NAME",
         .help = "write only this chart, as SVG"},
        {.name = "list", .flag = &asked.list, .help = "name the charts, and draw none"},
        {0}};
    command_spec command = {
        .name = COMMAND,
        .usage = "RESULTS.json... -o report.html",
        .about =
            "Charts what 'headrace bench --json' wrote, on one page that needs no other file,\n"
            "script or network.",
        .options = options,
        .operands = asked.files,
        .least_operands = 1,
        .max_operands = MAX_FILES};
    int status = options_parse(&command, argc, argv);
    if (status != OPTIONS_PARSED)
        return status;
    if (asked.list && asked.chart)
        return options_usage_error(COMMAND, "--list and --chart do not go together");
    if (!asked.output && !asked.list)
        return options_usage_error(COMMAND, "-o FILE is missing");
    if (!asked.output)
        asked.output = "-";
    if (!asked.chart && has_suffix(asked.output, ".svg"))
        return options_usage_error(COMMAND, "an .svg file holds one chart: name it with --chart");
    /* A shell makes this of `report -o *.json`. */
    if (has_suffix(asked.output, ".json"))
        return options_usage_error(COMMAND, "the output is HTML or SVG, and would replace %s",
                                   asked.output);
    return make_report(&asked) ? complain() : EXIT_SUCCESS;
}
