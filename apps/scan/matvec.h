/* The product of a matrix on storage and a vector. */
#ifndef APPS_SCAN_MATVEC_H
#define APPS_SCAN_MATVEC_H

#include "apps/scan/scan.h"

typedef struct matvec_settings {
    const double *vector; /* in host memory, a value for each column */
    bool wide;            /* the sink gets doubles, not floats. Sums are doubles either way. */
    scan_form form;
    uint64_t chunk_bytes;
} matvec_settings;

int matvec_run(hr_context *context, const number_matrix *matrix, const matvec_settings *settings,
               scan_sink sink);

#endif
