/* Reads what the compiler said of a kernel, as bench/registers/Listen.cmake records it. */
#ifndef BENCH_HARNESS_COMPILED_H
#define BENCH_HARNESS_COMPILED_H

#include <stdint.h>

#ifdef BENCH_WITH_REGISTERS
extern const char compiled_alone[], compiled_twins[];
#endif

struct compiled_kernel {
    uint32_t registers;
    uint32_t stack_bytes;    /* with the deepest chain of calls */
    uint32_t spill_bytes;    /* stored and loaded by the kernel itself, and so by its hit path */
    uint32_t constant_bytes; /* its own banks, arguments included, and those of its file */
};

/* `name` is that of an HR_KERNEL. -ENOENT if the text lacks any of its numbers. */
int compiled_find(const char *text, const char *name, struct compiled_kernel *kernel);

#endif
