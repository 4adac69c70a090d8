/* headrace kmeans and matvec: passes over a matrix that need not fit in memory. This header has
 * what the commands share: the matrix that they scan, and the .npy file that they write.
 *
 * scan.c cuts the matrix into chunks, and relay.c has one read while another is computed. A pass
 * uses each byte once, so the reads go past the cache. kmeans.c and matvec.c supply only what is
 * done with a chunk, in scan_kernels.cu. */
#ifndef APPS_SCAN_COMMAND_H
#define APPS_SCAN_COMMAND_H

#include "apps/common/table_input.h"
#include "apps/scan/scan.h"

typedef struct scan_job {
    job work;
    table_input input;
    const char *output_name;
    uint64_t chunk_bytes;
    bool synchronous;
    number_matrix matrix;
    /* A small array that the command takes too, if it has a name. */
    number_matrix extra;
    double *extra_values;
    uint64_t bytes_written;
    uint64_t bytes_promised;
} scan_job;

/* clang-format off */
#define SCAN_JOB_OPTIONS(run)                                                                      \
    {"output", "the .npy file, or - for standard output", "OUT", .text = &(run).output_name,       \
     .letter = 'o', .required = true},                                                             \
    {"sync", "read a chunk only after the one before is computed", .flag = &(run).synchronous},    \
    {"chunk", "how much is read at a time (default: 8MiB)", .size = &(run).chunk_bytes},           \
    TABLE_INPUT_OPTIONS((run).input)
/* clang-format on */

int kmeans_main(int argc, char **argv);
int matvec_main(int argc, char **argv);

/* Parses the command line as options_parse() does. Its one operand is the matrix. */
int scan_job_parse(scan_job *run, command_spec command, int argc, char **argv);

/* Opens everything, runs `body`, and returns the exit status. `body` ends with job_finish(). */
int scan_job_run(scan_job *run, int (*body)(scan_job *run, void *state), void *state);

scan_form scan_job_form(const scan_job *run);

/* Writes the header of an array of a type such as "float32". 0 `columns` makes it a vector. */
int scan_job_begin_array(scan_job *run, const char *type, uint64_t rows, uint64_t columns);

/* Takes that array's data. */
scan_sink scan_job_sink(scan_job *run);

#endif
