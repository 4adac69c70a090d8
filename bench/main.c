/* headrace-bench, the program that `headrace bench` runs. */
#include <stdio.h>
#include <stdlib.h>

#include "bench.h"

int main(int argc, char **argv) {
    int status = bench_main(argc, argv);
    if (status == EXIT_SUCCESS && (fflush(stdout) || ferror(stdout))) {
        perror("headrace bench: cannot write standard output");
        return EXIT_FAILURE;
    }
    return status;
}
