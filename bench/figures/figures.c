#include "figures/figures.h"

#define AT_LEAST(value) .required = (value)
#define AT_MOST(value) .required = (value), .lower_is_better = true

/* In the order in which they run, which moves the shared file out of the page cache only once. */
const struct figure figures[] = {
    {"read.pagecache", "Random 4 KiB misses on a file in the page cache, over threads doing pread",
     AT_LEAST(0.8), .aim = 1.5, .measure = measure_read_pagecache},
    {"read.resident", "Random 4 KiB misses on a resident file, over a large pinned copy",
     AT_LEAST(0.9), .aim = 1.0, .measure = measure_read_resident},
    {"load.pagecache", "Loading a file from the page cache into device memory, over a pinned copy",
     AT_LEAST(0.8), .aim = 0.95, .measure = measure_load_pagecache},
    {"overlap.full_gpu", "Asynchronous time over the longer of compute and I/O, every SM full",
     AT_MOST(1.1), .aim = 1.02, .measure = measure_overlap_full_gpu},
    {"read.disk", "Random 4 KiB reads with O_DIRECT, over a CPU-only io_uring loop", AT_LEAST(0.93),
     .aim = 1.0, .measure = measure_read_disk},
    {"load.disk", "Loading a file from the disk into device memory, over a CPU-only O_DIRECT read",
     AT_LEAST(0.93), .aim = 1.0, .measure = measure_load_disk},
    {"ctc.peak", "The best speed-up of asynchronous reads over compute-to-I/O ratios from 0 to 2",
     AT_LEAST(1.9), .aim = 1.98, .measure = measure_ctc_peak},
    {"hit.spmv", "Time of a warm SpMV through spans, over that on plain device memory",
     AT_MOST(1.3), .aim = 1.05, .measure = measure_hit_spmv},
    {"hit.element", "The same SpMV with a cache call for each element", AT_MOST(2.5), .aim = 1.5,
     .measure = measure_hit_element},
    {"hit.bfs", "Time of a warm BFS through spans, over that on plain device memory", AT_MOST(1.3),
     .aim = 1.05, .measure = measure_hit_bfs},
    {"graph.busy", "The read rate of a cold Kronecker BFS, over the disk's at that request size",
     AT_LEAST(0.85), .aim = 0.95, .measure = measure_graph_busy},
    {"graph.half_sms",
     "That BFS's speed, asynchronous on under half the SMs over synchronous on all", AT_LEAST(0.98),
     .aim = 1.3, .measure = measure_graph_half_sms},
    {"graph.async",
     "Asynchronous over synchronous speed, the worst of five algorithms on two drives", AT_LEAST(0),
     .aim = 1.0, .measure = measure_graph_async},
    {"write.disk", "Random 4 KiB writes and a flush, over a CPU-only io_uring loop", AT_LEAST(0.9),
     .aim = 1.0, .measure = measure_write_disk},
    {"volume.read", "Healthy random 4 KiB reads of an 8+2 volume, over a striped one",
     AT_LEAST(0.9), .aim = 1.0, .measure = measure_volume_read},
    {"volume.cost", "Random 4 KiB reads of a striped volume, over a plain file", AT_LEAST(0.6),
     .aim = 0.9, .measure = measure_volume_cost},
    {"volume.degraded", "Sequential reads of an 8+2 volume that has lost two members, over healthy",
     AT_LEAST(0.4), .aim = 0.7, .measure = measure_volume_degraded},
    {"volume.write", "The first sequential write and flush of an 8+2 volume, over a striped one",
     AT_LEAST(0.5), .aim = 0.8, .measure = measure_volume_write},
    {"idle.cores", "CPU cores used by an open, idle context", AT_MOST(0.03), .aim = 0.005,
     .measure = measure_idle_cores},
};

const uint32_t figure_count = COUNT_OF(figures);
