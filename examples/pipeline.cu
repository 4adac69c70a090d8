/* A double-buffered pipeline: each thread adds up one row while its next is on the way.
 *
 *     pipeline TABLE        prints the sum of the squares of a file of floats */
#include <headrace/device.h>
#include <headrace/headrace.h>

#include "check.h"

enum {
    COLUMNS = 1024,
    ROW_BYTES = COLUMNS * sizeof(float),
    BLOCKS = 8,
    BLOCK_THREADS = 256,
    THREADS = BLOCKS * BLOCK_THREADS
};

/* The bytes of this thread's row in a step. Past the end there are none, but the thread still
 * makes each call: lanes that call together share the work. */
__device__ uint64_t row_bytes(hr_view table, uint64_t offset) {
    return offset < hr_size(table) ? min(hr_size(table) - offset, (uint64_t)ROW_BYTES) : 0;
}

__device__ hr_ticket start_row(hr_view table, uint64_t offset, float *buffer) {
    return hr_read_async(table, min(offset, hr_size(table)), row_bytes(table, offset), buffer);
}

__global__ void sum_squares(hr_view table, float *buffers, double *total) {
    const uint64_t thread = blockIdx.x * blockDim.x + threadIdx.x;
    const uint64_t step_bytes = (uint64_t)THREADS * ROW_BYTES;
    float *current = buffers + thread * COLUMNS, *next = current + THREADS * COLUMNS;
    double sum = 0;

    hr_ticket ticket = start_row(table, thread * ROW_BYTES, current);
    for (uint64_t start = 0; start < hr_size(table); start += step_bytes) {
        uint64_t offset = start + thread * ROW_BYTES;
        hr_ticket next_ticket = start_row(table, offset + step_bytes, next);
        if (hr_wait(table, ticket) == 0) /* otherwise hr_check() tells the host */
            for (uint64_t i = 0; i < row_bytes(table, offset) / sizeof(float); i++)
                sum += (double)current[i] * current[i];

        float *finished = current;
        current = next;
        next = finished;
        ticket = next_ticket;
        __syncwarp();
    }
    atomicAdd(total, sum);
}

int main(int argc, char **argv) {
    fail_if(argc != 2, "usage: pipeline TABLE");
    hr_options options = HR_OPTIONS_INIT;
    options.device = 0;
    options.cache_bytes = 32 << 20;
    hr_context *context;
    hr_store *table;
    check(hr_create(&options, &context));
    check(hr_open(context, argv[1], HR_READ, NULL, &table));

    float *buffers; /* in global memory, because another thread may be the one to fill them */
    double *total, result;
    check_cuda(cudaMalloc(&buffers, 2 * THREADS * ROW_BYTES));
    check_cuda(cudaMalloc(&total, sizeof *total));
    check_cuda(cudaMemset(total, 0, sizeof *total));

    sum_squares<<<BLOCKS, BLOCK_THREADS>>>(hr_view_of(table), buffers, total);
    check_cuda(cudaGetLastError());
    check_cuda(cudaMemcpy(&result, total, sizeof result, cudaMemcpyDeviceToHost));
    check(hr_check(context));
    printf("%.17g\n", result);

    check_cuda(cudaFree(buffers));
    check_cuda(cudaFree(total));
    check(hr_destroy(context));
    return 0;
}
