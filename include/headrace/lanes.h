/* Atomics and the operations of a warp's lanes, for kernels that are written once for GPU and CPU.
 * device.h and kernel.h include this header. It also defines:
 *
 *     HR_WARP_SIZE             32 on a GPU. On the CPU it is 1: each thread is a warp.
 *     HR_ROLLED, HR_UNROLLED   before a loop, have nvcc keep it, or unroll it
 *     HR_RELAXED, HR_ACQUIRE, HR_RELEASE, HR_ACQ_REL   the orders of atomics, as in C11 */
#ifndef HEADRACE_LANES_H
#define HEADRACE_LANES_H

#include "types.h"

/* Starts a function that kernels call. */
#ifdef __CUDACC__
#define HR_INLINE static __device__ __forceinline__
#else
#define HR_INLINE static inline __attribute__((unused))
#endif

/* ---- Atomics -------------------------------------------------------------------------------- */

/* These are atomic among the threads of one device. `p` is aligned, and on a GPU is not in shared
 * or local memory. Those that return a value return the old one. bump adds without waiting for the
 * result. cas stores `value` only if the old one is `expected`.
 *
 * A load is HR_RELAXED or HR_ACQUIRE. A store or a bump is HR_RELAXED or HR_RELEASE. */
HR_INLINE uint32_t hr_atomic_load32(const uint32_t *p, int order);
HR_INLINE void hr_atomic_store32(uint32_t *p, uint32_t value, int order);
HR_INLINE void hr_atomic_bump32(uint32_t *p, uint32_t value, int order);
HR_INLINE uint32_t hr_atomic_add32(uint32_t *p, uint32_t value, int order);
HR_INLINE uint32_t hr_atomic_and32(uint32_t *p, uint32_t value, int order);
HR_INLINE uint32_t hr_atomic_or32(uint32_t *p, uint32_t value, int order);
HR_INLINE uint32_t hr_atomic_min32(uint32_t *p, uint32_t value, int order);
HR_INLINE uint32_t hr_atomic_swap32(uint32_t *p, uint32_t value, int order);
HR_INLINE uint32_t hr_atomic_cas32(uint32_t *p, uint32_t expected, uint32_t value, int order);

HR_INLINE uint64_t hr_atomic_load64(const uint64_t *p, int order);
HR_INLINE void hr_atomic_store64(uint64_t *p, uint64_t value, int order);
HR_INLINE void hr_atomic_bump64(uint64_t *p, uint64_t value, int order);
HR_INLINE uint64_t hr_atomic_add64(uint64_t *p, uint64_t value, int order);
HR_INLINE uint64_t hr_atomic_and64(uint64_t *p, uint64_t value, int order);
HR_INLINE uint64_t hr_atomic_or64(uint64_t *p, uint64_t value, int order);
HR_INLINE uint64_t hr_atomic_min64(uint64_t *p, uint64_t value, int order);
HR_INLINE uint64_t hr_atomic_swap64(uint64_t *p, uint64_t value, int order);
HR_INLINE uint64_t hr_atomic_cas64(uint64_t *p, uint64_t expected, uint64_t value, int order);

/* ---- Lanes ---------------------------------------------------------------------------------- */

/* A set of a warp's lanes has one bit for each. These return the size of a set, and the lowest
 * member of one that is not empty. */
HR_INLINE uint32_t hr_count(uint32_t set);
HR_INLINE uint32_t hr_first(uint32_t set);

/* Returns the calling lane's whole warp, which is short at the end of an odd-sized block. */
HR_INLINE uint32_t hr_warp_lanes(void);

/* Returns how many of `lanes` come before the calling lane. */
HR_INLINE uint32_t hr_rank(uint32_t lanes);

#ifndef HR_LANES_HEADER /* A simulated warp brings its own: see impl/port/cpu.h. */

/* Returns the calling lane's number, below HR_WARP_SIZE. */
HR_INLINE uint32_t hr_lane(void);

/* The calls that follow are made together: by every lane in `lanes`, with the same `lanes`. */

/* These return the lanes in which `condition` holds, and whether there are any. */
HR_INLINE uint32_t hr_ballot(uint32_t lanes, bool condition);
HR_INLINE bool hr_any(uint32_t lanes, bool condition);

/* These return the `value` of lane `from`, which is one of `lanes`. */
HR_INLINE uint32_t hr_shuffle(uint32_t lanes, uint32_t value, uint32_t from);
HR_INLINE uint64_t hr_shuffle64(uint32_t lanes, uint64_t value, uint32_t from);

/* Waits for the other lanes, and orders their memory accesses. Votes and shuffles do not. */
HR_INLINE void hr_converge(uint32_t lanes);

#endif

/* ---- Others --------------------------------------------------------------------------------- */

/* Returns the number of the thread's multiprocessor, or on the CPU a hash of the thread's id. */
HR_INLINE uint32_t hr_processor(void);

HR_INLINE uint64_t hr_smaller(uint64_t a, uint64_t b);

#include "impl/port/port.h"

#endif
