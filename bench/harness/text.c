#include "harness/report.h"
#include "harness/trial.h"

enum {
    NAME_WIDTH = 46,
    CELL_WIDTH = 14
};

void text_machine(FILE *out, const struct machine *machine) {
    fprintf(out, "device  %s, %u processors\n", machine->device, machine->processors);
    fprintf(out, "host    %s, %u cores, %.0f GiB, Linux %s\n", machine->cpu, machine->cores,
            (double)machine->memory_bytes / GIB, machine->kernel);
    fprintf(out, "engine  up to %u threads\n", machine->engine_threads);
    fprintf(out, "files   generated, in %s\n", machine->folder);
    if (machine->caveat)
        fprintf(out, "note    %s\n", machine->caveat);
    fflush(out);
}

static void print_headline(FILE *out, const struct result *result) {
    const struct figure *figure = result->figure;
    fprintf(out, "%-18s", figure->name);
    if (result->outcome != OUTCOME_MEASURED) {
        fprintf(out, "%s: %s\n", result->outcome == OUTCOME_SKIPPED ? "skipped" : "FAILED",
                result->reason);
        return;
    }
    fprintf(out, "%-10.4g %s%s\n", series_median(result->value), result->value->unit,
            figure->lower_is_better ? " (lower is better)" : "");
}

static void print_series(FILE *out, const struct series *series, bool is_figure) {
    struct summary summary = series_summary(series);
    fprintf(out, "%c %-*s %9.4g %-10s (%.4g to %.4g, %u runs", is_figure ? '*' : ' ', NAME_WIDTH,
            series->name, summary.median, series->unit, summary.minimum, summary.maximum,
            series->runs);
    if (series->seconds > 0)
        fprintf(out, ", %.1f cores", series_cores(series));
    fputs(")\n", out);
}

static void print_table(FILE *out, const struct table *table) {
    fprintf(out, "  %-*s", NAME_WIDTH, table->title);
    for (uint32_t column = 0; table->columns[column]; column++)
        fprintf(out, " %*s", CELL_WIDTH, table->columns[column]);
    fputc('\n', out);
    for (uint32_t row = 0; row < table->row_count; row++) {
        fprintf(out, "    %-*s", NAME_WIDTH - 2, table->rows[row].label);
        for (uint32_t column = 0; table->columns[column]; column++)
            fprintf(out, " %*.4g", CELL_WIDTH, table->rows[row].cells[column]);
        fputc('\n', out);
    }
}

void text_result(FILE *out, const struct result *result) {
    fputc('\n', out);
    print_headline(out, result);
    fprintf(out, "  %s\n", result->figure->about);
    for (uint32_t i = 0; i < result->series_count; i++)
        if (result->series[i].runs)
            print_series(out, &result->series[i], &result->series[i] == result->value);
    for (uint32_t i = 0; i < result->note_count; i++)
        fprintf(out, "  %s: %s\n", result->notes[i].key, result->notes[i].text);
    for (uint32_t i = 0; i < result->table_count; i++)
        print_table(out, &result->tables[i]);
    fflush(out);
}

void text_summary(FILE *out, const struct result *results, uint32_t count) {
    fputc('\n', out);
    for (uint32_t i = 0; i < count; i++)
        print_headline(out, &results[i]);
}
