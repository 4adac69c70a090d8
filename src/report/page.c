#include "report/page.h"

#include <errno.h>
#include <math.h>
#include <stdarg.h>
#include <string.h>

#include "report/canvas.h"
#include "report/svg.h"

static const char head[] =
    "<!doctype html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n"
    "<meta name=\"viewport\" content=\"width=device-width,initial-scale=1\">\n"
    "<meta http-equiv=\"Content-Security-Policy\" "
    "content=\"default-src 'none'; style-src 'unsafe-inline'\">\n"
    "<title>Headrace benchmarks</title>\n<style>\n"
    "body{margin:0 auto;max-width:1360px;padding:16px clamp(8px,2.5vw,32px) 48px;color:" INK ";"
    "background:#f4f6f8;font:15px/1.45 Helvetica,Arial,sans-serif;overflow-wrap:anywhere}\n"
    "h1{margin:.4em 0 .2em}h2{margin:0;font-size:1.25em}p{margin:.35em 0}a{color:#005c91}\n"
    "section{margin-top:28px}small,dt,figcaption,summary{color:" FAINT_INK "}\n"
    "table{border-collapse:collapse;width:100%;background:#fff;font-variant-numeric:tabular-nums}\n"
    "th,td{padding:5px 10px;text-align:left;border-bottom:1px solid " GRID ";vertical-align:top}\n"
    ".scroll{overflow-x:auto;overflow-wrap:normal}.summary{margin-top:16px;border-radius:7px;"
    "border:1px solid #d5dbe2}.summary td:not(.about){white-space:nowrap}\n"
    ".tag{padding:1px 7px;border-radius:3px;font-size:13px;font-weight:600;white-space:nowrap;"
    "background:#e4e8ee;color:" FAINT_INK "}h2 .tag{vertical-align:2px}\n"
    ".met{background:#dcf2e3;color:#12602f}.alarm{background:" ALARM ";color:#fff}\n"
    ".caveat{background:#fdf0cd;color:#6b4a00}.simulated{background:#ebe4fa;color:#4b2d8c}\n"
    ".charts{columns:370px;column-gap:14px;margin-top:10px}\n"
    "figure{margin:0 0 14px;max-width:620px;background:#fff;border:1px solid #d5dbe2;"
    "border-radius:7px;break-inside:avoid}svg{display:block;width:100%;height:auto}\n"
    "details,figcaption{padding:0 3.3% 6px;font-size:12px}figcaption{font:11px monospace}\n"
    "figure td,figure th{padding:3px 6px}\n"
    "summary{cursor:pointer}dl{display:grid;grid-template-columns:fit-content(35%) 1fr;"
    "gap:0 12px;margin:6px 0;font-size:13px}dd{margin:0}\n"
    "@media(max-width:820px){.about,.aim{display:none}th,td{padding:5px 6px}"
    ".summary{font-size:13px}.summary .tag{font-size:12px}}\n"
    "@media(max-width:480px){.summary th,.summary td{padding:5px 3px}"
    ".summary .unit,.summary .tag{display:block;max-width:84px;width:fit-content;"
    "white-space:normal}}\n"
    "</style>\n</head>\n<body>\n<h1>Headrace benchmarks</h1>\n";

static const char *const verdict_classes[VERDICT_COUNT] = {
    [VERDICT_MET] = "met",  [VERDICT_MISSED] = "alarm",          [VERDICT_NO_TARGET] = "",
    [VERDICT_SKIPPED] = "", [VERDICT_NOT_COMPARABLE] = "caveat", [VERDICT_FAILED] = "alarm"};

/* Writes markup, with the next argument as text in place of each $. */
static void fill(FILE *out, const char *markup, ...) {
    va_list texts;
    va_start(texts, markup);
    for (; *markup; ++markup)
        if (*markup == '$')
            write_escaped(out, va_arg(texts, const char *));
        else
            fputc(*markup, out);
    va_end(texts);
}

static void write_tags(FILE *out, const report_figure *figure) {
    fill(out, "<span class=\"tag $\">$</span>", verdict_classes[figure->verdict],
         verdict_text(figure->verdict));
    const char *simulation = simulation_text(figure, NULL);
    if (*simulation)
        fill(out, " <span class=\"tag simulated\">$</span>", simulation);
}

static void write_totals(FILE *out, const results *all) {
    size_t counts[VERDICT_COUNT] = {0};
    for (size_t i = 0; i < all->count; ++i)
        ++counts[all->figures[i].verdict];
    fputs("<p>", out);
    for (verdict kind = 0; kind < VERDICT_COUNT; ++kind)
        if (counts[kind])
            fprintf(out, "<span class=\"tag %s\">%zu %s</span> ", verdict_classes[kind],
                    counts[kind], verdict_text(kind));
    fputs("</p>\n<p>All data is generated. Bars and points with a range give the median, least and "
          "most of several runs. The name under a chart is for <code>headrace report "
          "--chart</code>.</p>\n<dl>\n",
          out);
    size_t files = 0;
    for (size_t i = 0; i < all->count; ++i) {
        json_t *file = all->figures[i].file;
        if (i && file == all->figures[i - 1].file)
            continue;
        const char *version = text_in(file, "version"), *caveat = text_in(file, "caveat");
        fprintf(out, "<dt>Results %zu</dt>", ++files);
        fill(out, "<dd>$$$$$</dd>\n", hardware_text(all->figures[i].hardware).text,
             *version ? "; Headrace " : "", version, *caveat ? "; " : "", caveat);
    }
    fputs("</dl>\n", out);
}

static void write_summary(FILE *out, const results *all) {
    fputs("<div class=\"scroll summary\"><table>\n<tr><th>Figure</th><th>Measured</th>"
          "<th>Required</th><th class=\"aim\">Aim</th><th>Verdict</th>"
          "<th class=\"about\">What it is</th></tr>\n",
          out);
    for (size_t i = 0; i < all->count; ++i) {
        const report_figure *figure = &all->figures[i];
        fprintf(out, "<tr><td><a href=\"#figure-%zu\">", i + 1);
        fill(out,
             "$</a></td><td><b>$</b> <small class=\"$\">$</small></td><td>$</td>"
             "<td class=\"aim\">$</td><td>",
             figure->name, value_text(figure).text, strcmp(figure->unit, "x") ? "unit" : "",
             unit_text(figure->unit), target_text(figure, figure->required).text,
             target_text(figure, figure->aim).text);
        write_tags(out, figure);
        fill(out, "</td><td class=\"about\">$</td></tr>\n", figure->about);
    }
    fputs("</table></div>\n", out);
}

/* A bar carries its own number. */
static void write_numbers(FILE *out, const chart *shown) {
    fputs("<details><summary>Numbers</summary><div class=\"scroll\"><table><tr><td></td>", out);
    for (size_t column = 0; column < shown->column_count; ++column)
        fill(out, "<th>$</th>", shown->columns[column].text);
    for (size_t row = 0; row < shown->row_count; ++row) {
        fill(out, "</tr>\n<tr><th>$</th>", shown->rows[row].text);
        for (size_t column = 0; column < shown->column_count; ++column)
            fill(out, "<td>$</td>", number_text(shown->cells[row][column].value).text);
    }
    fputs("</tr></table></div></details>\n", out);
}

static int write_chart(const chart *shown, void *stream) {
    FILE *out = stream;
    fputs("<figure>\n", out);
    svg_write(out, shown, false);
    if (shown->kind == CHART_LINES)
        write_numbers(out, shown);
    fill(out, "<figcaption>$</figcaption>\n</figure>\n", shown->name);
    return 0;
}

static void write_heading(FILE *out, const report_figure *figure) {
    fill(out, "<h2>$ ", figure->name);
    write_tags(out, figure);
    fill(out, "</h2>\n<p>");
    if (!isnan(figure->value))
        fill(out, "<b>$ $</b>", value_text(figure).text, unit_text(figure->unit));
    if (!isnan(figure->value) && figure->required > 0)
        fill(out, " (required $)", target_text(figure, figure->required).text);
    fill(out, "$$</p>\n", !isnan(figure->value) && *figure->about ? " · " : "", figure->about);
    if (*figure->reason)
        fill(out, "<p><b>Why it has no value:</b> $</p>\n", figure->reason);
    const char *key = NULL;
    json_t *note = NULL;
    fputs("<dl>", out);
    json_object_foreach (figure->notes, key, note)
        fill(out, "<dt>$</dt><dd>$</dd>\n", key, text_in(figure->notes, key));
    fputs("</dl>\n", out);
}

int page_write(FILE *out, const results *all) {
    planner *plan = planner_create(write_chart, out);
    if (!plan)
        return -ENOMEM;
    fputs(head, out);
    write_totals(out, all);
    write_summary(out, all);
    int status = 0;
    for (size_t i = 0; !status && i < all->count; ++i) {
        fprintf(out, "<section id=\"figure-%zu\">\n", i + 1);
        write_heading(out, &all->figures[i]);
        fputs("<div class=\"charts\">\n", out);
        status = planner_run(plan, &all->figures[i]);
        fputs("</div>\n</section>\n", out);
    }
    fputs("</body>\n</html>\n", out);
    planner_free(plan);
    return status;
}
