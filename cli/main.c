#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "apps/common/commands.h"
#include "apps/dlrm/command.h"
#include "apps/graph/command.h"
#include "apps/scan/command.h"
#include "cli/admin/nvme.h"
#include "cli/admin/pool.h"
#include "cli/companion.h"
#include "cli/data/commands.h"
#include "cli/doctor/doctor.h"

/* An output would otherwise take the number of a closed one, and get the messages. What stands in
 * can be neither read nor written. */
static void reserve_standard_descriptors(void) {
    int descriptor = STDIN_FILENO;
    while (descriptor >= 0 && descriptor <= STDERR_FILENO)
        descriptor = open("/", O_PATH);
    if (descriptor >= 0)
        close(descriptor);
}

int main(int argc, char **argv) {
    static const subcommand commands[] = {
        {"gather", "pick rows of an .npy table, as NumPy's table[ids] does", gather_main},
        {"graph", "run an algorithm on a graph whose edges stay on disk", graph_main},
        {"pool", "pool drives, and look after them", pool_main},
        {"volume", "carve striped, mirrored and erasure-coded volumes from a pool", volume_main},
        {"dlrm", "score Criteo rows with a DLRM whose tables stay on disk", dlrm_main},
        {"kmeans", "cluster the rows of a table that streams from disk", kmeans_main},
        {"matvec", "multiply a matrix that streams from disk by a vector", matvec_main},
        {"nvme", "list, bind and identify drives for kernels to drive directly", nvme_main},
        {"cp", "copy one store to another", cp_main},
        {"doctor", "describe this machine, and what would make a path faster", doctor_main},
        {"bench", "measure Headrace on this machine", companion_bench},
        {"report", "chart the results of bench on one page", report_main},
        {0}};
    reserve_standard_descriptors();
    /* A write past the limit on file size then fails with an error that can be reported. */
    signal(SIGXFSZ, SIG_IGN);
    int status = commands_dispatch(
        "headrace", "Runs kernels that read files themselves, through a cache in GPU memory.",
        commands, argc, argv);
    if (status == EXIT_SUCCESS && (fflush(stdout) || ferror(stdout))) {
        perror("headrace: cannot write standard output");
        return EXIT_FAILURE;
    }
    return status;
}
