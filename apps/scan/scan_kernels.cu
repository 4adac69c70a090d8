#include "apps/scan/scan_kernels.h"

#include "headrace/kernel.h"

#define UNROLLED _Pragma(UNROLL_PRAGMA)

#ifdef __CUDACC__

#define UNROLL_PRAGMA "unroll"

HR_INLINE void add_to_total(double *total, double amount) {
    atomicAdd(total, amount);
}

#else

#define UNROLL_PRAGMA "GCC unroll 4"

HR_INLINE void add_to_total(double *total, double amount) {
    double seen = 0;
    double sum = 0;
    __atomic_load(total, &seen, __ATOMIC_RELAXED);
    do
        sum = seen + amount;
    while (
        !__atomic_compare_exchange(total, &seen, &sum, true, __ATOMIC_RELAXED, __ATOMIC_RELAXED));
}

#endif

enum {
    BLOCK_WARPS = 32
};

/* Numbers the warps across the blocks, so that a last, partial round loads all SMs alike. */
HR_INLINE uint32_t spread_warp(hr_thread thread) {
    uint32_t warp = (uint32_t)thread.index / HR_WARP_SIZE;
    uint32_t warps = (uint32_t)thread.count / HR_WARP_SIZE;
    return warps % BLOCK_WARPS ? warp
                               : warp % BLOCK_WARPS * (warps / BLOCK_WARPS) + warp / BLOCK_WARPS;
}

HR_KERNEL_BOUNDED(convert_to_floats, convert_arguments, 1024, 1) {
    for (uint64_t i = thread.index; i < arguments.count; i += thread.count)
        arguments.to[i] = (float)element_load(arguments.format, arguments.from, i);
}

HR_INLINE double warp_total(uint32_t lanes, double value) {
    for (uint32_t distance = HR_WARP_SIZE / 2; distance; distance /= 2) {
        uint64_t bits = 0;
        double theirs = 0;
        memcpy(&bits, &value, sizeof bits);
        bits = hr_shuffle64(lanes, bits, hr_lane() ^ distance);
        memcpy(&theirs, &bits, sizeof theirs);
        value += theirs;
    }
    return value;
}

HR_INLINE double row_product(const matvec_arguments *call, uint64_t row) {
    double sum = 0;
    uint64_t start = row * call->columns;
    if (format_is_float32(call->format))
        for (uint32_t i = hr_lane(); i < call->columns; i += HR_WARP_SIZE)
            sum += ((const float *)call->elements)[start + i] * call->vector[i];
    else
        for (uint32_t i = hr_lane(); i < call->columns; i += HR_WARP_SIZE)
            sum += element_load(call->format, call->elements, start + i) * call->vector[i];
    return warp_total(hr_warp_lanes(), sum);
}

/* A warp takes a run of rows, and writes their results together: they cross to the host. */
HR_KERNEL_BOUNDED(matvec_rows, matvec_arguments, 1024, 1) {
    uint32_t warps = (uint32_t)thread.count / HR_WARP_SIZE;
    uint32_t run = (uint32_t)hr_smaller((arguments.rows + warps - 1) / warps, HR_WARP_SIZE);
    for (uint32_t first = spread_warp(thread) * run; first < arguments.rows; first += warps * run) {
        uint32_t count = (uint32_t)hr_smaller(arguments.rows - first, run);
        double kept = 0;
        for (uint32_t i = 0; i < count; ++i) {
            double product = row_product(&arguments, first + i);
            kept = i == hr_lane() ? product : kept;
        }
        if (hr_lane() < count && arguments.wide)
            ((double *)arguments.results)[first + hr_lane()] = kept;
        else if (hr_lane() < count)
            ((float *)arguments.results)[first + hr_lane()] = (float)kept;
    }
}

/* A squared distance above a cluster's number. Distances are not negative, so the least key is the
 * nearest centre, and of equally near ones the first. A NaN comes after infinity. */
HR_INLINE uint64_t key_of(float distance, uint32_t cluster) {
    return (uint64_t)bits_from_float(distance) << 32 | cluster;
}

/* Differences are taken first: |x|^2 - 2xc + |c|^2 would lose data that lies far from 0. */
HR_INLINE void compare_tile(const kmeans_arguments *call, const uint32_t *starts, uint32_t cluster,
                            uint64_t *keys) {
    float distances[KMEANS_TILE][KMEANS_TILE] = {{0}};
    const float *centres = call->centres + cluster;
    for (uint32_t column = 0; column < call->columns; ++column, centres += call->stride) {
        float near[KMEANS_TILE];
        memcpy(near, __builtin_assume_aligned(centres, sizeof near), sizeof near);
        UNROLLED for (uint32_t row = 0; row < KMEANS_TILE; ++row) {
            float value = call->points[starts[row] + column];
            UNROLLED for (uint32_t i = 0; i < KMEANS_TILE; ++i) {
                distances[row][i] += (value - near[i]) * (value - near[i]);
            }
        }
    }
    UNROLLED for (uint32_t row = 0; row < KMEANS_TILE; ++row) {
        UNROLLED for (uint32_t i = 0; i < KMEANS_TILE; ++i) {
            if (cluster + i < call->clusters)
                keys[row] = hr_smaller(keys[row], key_of(distances[row][i], cluster + i));
        }
    }
}

HR_INLINE uint64_t warp_least(uint64_t key) {
    for (uint32_t distance = HR_WARP_SIZE / 2; distance; distance /= 2)
        key = hr_smaller(key, hr_shuffle64(hr_warp_lanes(), key, hr_lane() ^ distance));
    return key;
}

/* Below TINY_DISTANCE, squares may have underflowed. Times MAGNIFICATION, no difference between
 * floats is too small to square, and none within such a distance is too large. */
#define TINY_DISTANCE 0x1p-100F
#define MAGNIFICATION 0x1p100F

HR_INLINE float magnified_distance(const kmeans_arguments *call, uint32_t row, uint32_t cluster) {
    float sum = 0;
    HR_ROLLED for (uint32_t i = 0; i < call->columns; ++i) {
        float difference = call->points[row * call->columns + i] -
                           call->centres[(uint64_t)i * call->stride + cluster];
        sum += (difference * MAGNIFICATION) * (difference * MAGNIFICATION);
    }
    return sum;
}

/* The key of the row's nearest centre by that measure. Most often the row is `guess` itself. */
HR_INLINE uint64_t magnified_key(const kmeans_arguments *call, uint32_t row, uint32_t guess) {
    uint64_t key = key_of(magnified_distance(call, row, guess), guess);
    if (key == key_of(0, guess))
        return key;
    for (uint32_t cluster = hr_lane(); cluster < call->clusters; cluster += HR_WARP_SIZE)
        key = hr_smaller(key, key_of(magnified_distance(call, row, cluster), cluster));
    return warp_least(key);
}

/* All lanes bring their best key for the row. */
HR_INLINE void join_cluster(const kmeans_arguments *call, uint32_t copy, uint32_t row,
                            uint64_t key) {
    key = warp_least(key);
    bool tiny = key < key_of(TINY_DISTANCE, 0);
    if (tiny)
        key = magnified_key(call, row, (uint32_t)key);
    double distance = float_from_bits((uint32_t)(key >> 32));
    distance *= tiny ? 1 / ((double)MAGNIFICATION * MAGNIFICATION) : 1;
    uint32_t cluster = (uint32_t)key;
    uint32_t width = call->columns + KMEANS_EXTRAS;
    double *totals = call->totals + ((uint64_t)copy * call->clusters + cluster) * width;
    for (uint32_t i = hr_lane(); i < width; i += HR_WARP_SIZE)
        add_to_total(&totals[i], i < call->columns ? call->points[row * call->columns + i]
                                 : i == call->columns + KMEANS_MEMBERS ? 1
                                                                       : distance);
    if (hr_lane() == 0 && key >> 32 >= FLOAT_INFINITY)
        hr_atomic_min64(call->bad_row, call->first_row + row, HR_RELAXED);
    if (hr_lane() == 0 && call->labels)
        call->labels[row] = (int32_t)cluster;
}

/* A warp takes a tile of rows, and its lanes divide the centres. A chunk has under 2^31 elements.
 */
HR_KERNEL_BOUNDED(kmeans_assign, kmeans_arguments, 1024, 1) {
    uint32_t warp = spread_warp(thread);
    for (uint32_t first = warp * KMEANS_TILE; first < arguments.rows;
         first += (uint32_t)thread.count / HR_WARP_SIZE * KMEANS_TILE) {
        uint32_t starts[KMEANS_TILE];
        uint64_t keys[KMEANS_TILE];
        UNROLLED for (uint32_t row = 0; row < KMEANS_TILE; ++row) {
            starts[row] = (uint32_t)hr_smaller(first + row, arguments.rows - 1) * arguments.columns;
            keys[row] = ~0ULL;
        }
        for (uint32_t cluster = hr_lane() * KMEANS_TILE; cluster < arguments.clusters;
             cluster += HR_WARP_SIZE * KMEANS_TILE)
            compare_tile(&arguments, starts, cluster, keys);
        UNROLLED for (uint32_t row = 0; row < KMEANS_TILE; ++row) {
            if (first + row < arguments.rows)
                join_cluster(&arguments, warp % arguments.copies, first + row, keys[row]);
        }
    }
}
