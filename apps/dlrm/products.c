#include "apps/dlrm/products.h"

#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <stdio.h>

#include "apps/scan/streams.h"

#ifndef CUBLAS_NAME /* Without CUDA no context is on a GPU. */
#define CUBLAS_NAME "libcublas.so"
#define CUBLAS_FOLDER "/usr/local/cuda/lib64"
#endif

enum {
    AS_IT_IS, /* cublasOperation_t */
    TRANSPOSED
};

enum {
    CAUSE_BYTES = 512,
    WORKSPACE_BYTES = 32 << 20, /* what cuBLAS advises for Hopper */
    PARTIAL_SUMS = 8,           /* independent ones, which the compiler keeps in vector registers */
    WORK_FOR_A_THREAD = 1 << 18 /* multiplications that pay for starting it */
};

/* These are declared here because a toolkit may have nvcc and lack cuBLAS's headers. */
static struct {
    int (*create)(void **handle);
    int (*destroy)(void *handle);
    int (*set_stream)(void *handle, void *stream);
    int (*set_workspace)(void *handle, void *workspace, size_t bytes);
    int (*set_processors)(void *handle, int count);
    const char *(*explain)(int status);
    int (*multiply)(void *handle, int a_form, int b_form, int m, int n, int k, const float *alpha,
                    const float *a, int a_pitch, const float *b, int b_pitch, const float *beta,
                    float *c, int c_pitch);
    int (*multiply_many)(void *handle, int a_form, int b_form, int m, int n, int k,
                         const float *alpha, const float *a, int a_pitch, long long a_stride,
                         const float *b, int b_pitch, long long b_stride, const float *beta,
                         float *c, int c_pitch, long long c_stride, int count);
    char fault[CAUSE_BYTES]; /* empty once all are loaded */
} cublas;

static void load_cublas(void) {
    const struct {
        const char *name;
        void *place;
    } symbols[] = {{"cublasCreate_v2", &cublas.create},
                   {"cublasDestroy_v2", &cublas.destroy},
                   {"cublasSetStream_v2", &cublas.set_stream},
                   {"cublasSetWorkspace_v2", &cublas.set_workspace},
                   {"cublasSetSmCountTarget", &cublas.set_processors},
                   {"cublasGetStatusString", &cublas.explain},
                   {"cublasSgemm_v2", &cublas.multiply},
                   {"cublasSgemmStridedBatched", &cublas.multiply_many}};
    void *library = dlopen(CUBLAS_NAME, RTLD_NOW);
    if (!library)
        library = dlopen(CUBLAS_FOLDER "/" CUBLAS_NAME, RTLD_NOW);
    bool loaded = library != NULL;
    for (size_t i = 0; loaded && i < sizeof symbols / sizeof *symbols; ++i)
        loaded = (*(void **)symbols[i].place = dlsym(library, symbols[i].name)) != NULL;
    if (!loaded)
        snprintf(cublas.fault, sizeof cublas.fault, "%s", dlerror());
}

static int check(int status, const char *action) {
    return status ? hr_set_error(-EIO, "cuBLAS cannot %s: %s", action, cublas.explain(status)) : 0;
}

int multiplier_open(multiplier *products, hr_context *context, void *stream) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    *products = (multiplier){.context = context};
    if (hr_device_of(context) == HR_DEVICE_CPU)
        return 0;
    pthread_once(&once, load_cublas);
    if (*cublas.fault)
        return hr_set_error(-ENOENT,
                            "DLRM on a GPU needs " CUBLAS_NAME "; put its folder in "
                            "LD_LIBRARY_PATH, or run on the CPU (%s)",
                            cublas.fault);
    int status = stream_use_device(context);
    if (status || (status = check(cublas.create(&products->handle), "start")) ||
        (status = check(cublas.set_stream(products->handle, stream), "use the stream")) ||
        (status = hr_alloc(context, HR_MEMORY_DEVICE, WORKSPACE_BYTES, &products->workspace)))
        return status;
    /* This comes last, as setting the stream undoes it. */
    return check(cublas.set_workspace(products->handle, products->workspace, WORKSPACE_BYTES),
                 "use its workspace");
}

void multiplier_close(multiplier *products) {
    if (products->handle && !stream_use_device(products->context))
        cublas.destroy(products->handle);
    hr_free(products->context, products->workspace);
    *products = (multiplier){0};
}

int multiplier_plan_for(const multiplier *products, uint32_t processors) {
    int count = processors < hr_processor_count(products->context) ? (int)processors : 0;
    return products->handle ? check(cublas.set_processors(products->handle, count), "plan") : 0;
}

static float dot(const float *left, const float *right, size_t count) {
    float sums[PARTIAL_SUMS] = {0};
    size_t done = 0;
    for (; done + PARTIAL_SUMS <= count; done += PARTIAL_SUMS)
        for (size_t i = 0; i < PARTIAL_SUMS; ++i)
            sums[i] += left[done + i] * right[done + i];
    float total = 0;
    for (; done < count; ++done)
        total += left[done] * right[done];
    for (size_t i = 0; i < PARTIAL_SUMS; ++i)
        total += sums[i];
    return total;
}

static void multiply_rows(const void *arguments, hr_thread thread) {
    const matrix_product *product = arguments;
    size_t columns = product->columns;
    for (size_t row = thread.index; row < (size_t)product->count * product->left_rows;
         row += thread.count) {
        const float *right =
            product->right + row / product->left_rows * product->right_rows * columns;
        for (size_t i = 0; i < product->right_rows; ++i)
            product->result[row * product->right_rows + i] =
                dot(product->left + row * columns, right + i * columns, columns);
    }
}

static int run_on_cpu(hr_context *context, const matrix_product *product) {
    static const hr_kernel loops = {"matrix product", multiply_rows, NULL};
    uint64_t work =
        (uint64_t)product->count * product->left_rows * product->right_rows * product->columns;
    hr_grid grid = {(uint32_t)(work / WORK_FOR_A_THREAD + 1), 1, NULL};
    return hr_launch(context, &loops, grid, product);
}

/* cuBLAS reads a row-major matrix as its transpose, so it computes result' = right left'. */
int multiplier_run(const multiplier *products, const matrix_product *product) {
    static const float one = 1;
    static const float zero = 0;
    if (!products->handle)
        return run_on_cpu(products->context, product);
    int m = (int)product->right_rows;
    int n = (int)product->left_rows;
    int k = (int)product->columns;
    int status = stream_use_device(products->context);
    if (status)
        return status;
    if (product->count == 1)
        status = cublas.multiply(products->handle, TRANSPOSED, AS_IT_IS, m, n, k, &one,
                                 product->right, k, product->left, k, &zero, product->result, m);
    else
        status = cublas.multiply_many(products->handle, TRANSPOSED, AS_IT_IS, m, n, k, &one,
                                      product->right, k, (long long)m * k, product->left, k,
                                      (long long)n * k, &zero, product->result, m, (long long)m * n,
                                      (int)product->count);
    return check(status, "multiply");
}
