/* regs.element and regs.max: what the compiler said of bench/registers/kernels.cu, at build time.
 */
#include <stdio.h>
#include <string.h>

#include "figures/figures.h"
#include "harness/compiled.h"

static const char *const element[] = {"element", NULL};
static const char *const workloads[] = {"bfs", "spmv", "embedding_mean", NULL};

#ifdef BENCH_WITH_REGISTERS

static int measure_kernels(struct trial *trial, const char *const *names) {
    static const char *const counts[] = {"plain memory", "Headrace", "mixed file", NULL};
    static const char *const sizes[] = {"stack", "own spills", "constant", NULL};
    struct result *result = trial->result;
    struct table *registers = result_table(result, "each thread, registers", counts);
    struct table *memory = result_table(result, "other memory, B", sizes);
    struct series *maximum = result_series(result, NULL, "most", "registers");
    maximum->runs = 1;
    for (; *names; names++) {
        struct compiled_kernel kernel, mixed, plain;
        char twin[NAME_BYTES];
        snprintf(twin, sizeof(twin), "%s_plain", *names);
        TRY(compiled_find(compiled_alone, *names, &kernel));
        TRY(compiled_find(compiled_twins, *names, &mixed));
        TRY(compiled_find(compiled_twins, twin, &plain));
        double *cells = result_row(result, registers, "%s", *names);
        cells[0] = plain.registers;
        cells[1] = kernel.registers;
        cells[2] = mixed.registers;
        cells = result_row(result, memory, "%s", *names);
        cells[0] = kernel.stack_bytes;
        cells[1] = kernel.spill_bytes;
        cells[2] = kernel.constant_bytes;
        if (kernel.registers > maximum->values[0])
            maximum->values[0] = kernel.registers;
    }
    result_note(result, "compiler", "%.*s, with no register cap or launch bounds",
                (int)strcspn(compiled_alone, "\n"), compiled_alone);
    result_note(result, "path", "none: the kernels are compiled, not run");
    result_note(result, "mixed file", "the same kernel, in one file with those on plain memory");
    result->value = maximum;
    return 0;
}

#else

static int measure_kernels(struct trial *trial, const char *const *names) {
    (void)names;
    return trial_skip(trial, "this build was made without nvcc or readelf");
}

#endif

int measure_regs_element(struct trial *trial) {
    return measure_kernels(trial, element);
}

int measure_regs_max(struct trial *trial) {
    return measure_kernels(trial, workloads);
}
