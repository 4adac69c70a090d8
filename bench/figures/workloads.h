/* What the figures of DLRM and k-means share. */
#ifndef BENCH_FIGURES_WORKLOADS_H
#define BENCH_FIGURES_WORKLOADS_H

#include "harness/measure.h"

/* The settings of a "sim:" store, after a PCIe 4 drive's data sheet. */
#define SIMULATED_NVME "latency=80us,iops=1000000,rate=6GB"

/* Makes `ratio` the figure, if it is the first or the worst so far. */
static inline void result_keep_worst(struct result *result, const struct series *ratio) {
    double next = series_median(ratio), kept = result->value ? series_median(result->value) : 0;
    if (!result->value || (result->figure->lower_is_better ? kept <= next : kept >= next))
        result->value = ratio;
}

#endif
