/* A first kernel: each thread reads one row of a file, and adds it up.
 *
 *     first_kernel TABLE ROW...        TABLE holds rows of 128 floats, with no header */
#include <headrace/device.h>
#include <headrace/headrace.h>

#include "check.h"

enum {
    COLUMNS = 128,
    ROW_BYTES = COLUMNS * sizeof(float),
    BLOCK_THREADS = 256
};

__global__ void sum_rows(hr_view table, const uint32_t *ids, float *sums, int count) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= count)
        return;
    float row[COLUMNS];
    if (hr_read(table, (uint64_t)ids[i] * ROW_BYTES, ROW_BYTES, row))
        return; /* hr_check() tells the host */
    float sum = 0;
    for (int column = 0; column < COLUMNS; column++)
        sum += row[column];
    sums[i] = sum;
}

int main(int argc, char **argv) {
    fail_if(argc < 3, "usage: first_kernel TABLE ROW...");
    hr_options options = HR_OPTIONS_INIT;
    options.device = 0;
    options.cache_bytes = 64 << 20;
    hr_context *context;
    hr_store *table;
    check(hr_create(&options, &context));
    check(hr_open(context, argv[1], HR_READ, NULL, &table));

    int count = argc - 2;
    uint32_t *ids;
    float *sums;
    check_cuda(cudaMallocHost(&ids, count * sizeof *ids));
    check_cuda(cudaMallocHost(&sums, count * sizeof *sums));
    for (int i = 0; i < count; i++) {
        char *end;
        unsigned long long id = strtoull(argv[i + 2], &end, 10);
        fail_if(end == argv[i + 2] || *end || id > UINT32_MAX, "a ROW is not a row number");
        ids[i] = (uint32_t)id;
    }

    int blocks = (count + BLOCK_THREADS - 1) / BLOCK_THREADS;
    sum_rows<<<blocks, BLOCK_THREADS>>>(hr_view_of(table), ids, sums, count);
    check_cuda(cudaGetLastError());
    check_cuda(cudaDeviceSynchronize());
    check(hr_check(context)); /* the first error that any thread met */
    for (int i = 0; i < count; i++)
        printf("%u %.9g\n", ids[i], sums[i]);

    check_cuda(cudaFreeHost(ids));
    check_cuda(cudaFreeHost(sums));
    check(hr_destroy(context));
    return 0;
}
