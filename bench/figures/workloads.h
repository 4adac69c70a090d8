/* What the figures of DLRM and k-means share. */
#ifndef BENCH_FIGURES_WORKLOADS_H
#define BENCH_FIGURES_WORKLOADS_H

#include "harness/measure.h"

/* The settings of a "sim:" store, after a PCIe 4 drive's data sheet. */
#define SIMULATED_NVME "latency=80us,iops=1000000,rate=6GB"

/* Adds the series of `together` over the longer of the two times alone, run by run. */
static inline const struct series *result_overlap(struct result *result, const char *setting,
                                                  const struct side *together,
                                                  const struct side *compute,
                                                  const struct side *reads) {
    struct series longer = *compute->series;
    for (uint32_t run = 0; run < longer.runs; run++)
        if (reads->series->values[run] > longer.values[run])
            longer.values[run] = reads->series->values[run];
    return result_ratio(result, setting, "asynchronous / longer", together->series, &longer);
}

/* Makes `ratio` the figure, if it is the first or the worst so far. */
static inline void result_keep_worst(struct result *result, const struct series *ratio) {
    if (!result->value || result_reaches(result, series_median(ratio)))
        result->value = ratio;
}

#endif
