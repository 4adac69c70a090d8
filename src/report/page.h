/* The report as one HTML page that needs no other file, and runs no script. */
#ifndef REPORT_PAGE_H
#define REPORT_PAGE_H

#include "report/results.h"

/* Sets hr_last_error() on failure. The caller checks the stream. */
int page_write(FILE *out, const results *all);

#endif
