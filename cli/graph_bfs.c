/* headrace graph bfs */
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#include "commands.h"
#include "graph.h"
#include "progress.h"
#include "workloads/bfs.h"

static const char about[] =
    "Searches a graph breadth first. OUT gets a line 'VERTEX LEVEL' for each vertex,\n"
    "in the file's own ids, ascending, with 'inf' where the vertex was not reached.\n"
    "\n"
    "FILE is an edge list, a Matrix Market file, or - for standard input. Its edges\n"
    "are sorted into a temporary file, which kernels read through the cache.";

static int write_levels(graph_job *run, const uint32_t *levels) {
    const csr_graph *csr = &run->csr;
    output *out = &run->work.output;
    uint32_t reached = 0;
    uint32_t deepest = 0;
    int status = 0;
    progress_clear();
    for (uint32_t vertex = 0; vertex < csr->vertex_count && !status; ++vertex) {
        uint64_t id = csr_id_of(csr, vertex);
        if (levels[vertex] == BFS_UNREACHED) {
            status = output_print(out, "%" PRIu64 " inf\n", id);
        } else {
            status = output_print(out, "%" PRIu64 " %" PRIu32 "\n", id, levels[vertex]);
            deepest = levels[vertex] > deepest ? levels[vertex] : deepest;
            ++reached;
        }
    }
    if (status)
        return status;
    return job_finish(&run->work, run->graph.targets,
                      "reached %" PRIu32 " of %" PRIu32 " vertices, to level %" PRIu32 ",", reached,
                      csr->vertex_count, deepest);
}

static int search(graph_job *run, const void *state) {
    uint64_t id = *(const uint64_t *)state;
    const csr_graph *csr = &run->csr;
    const char *name = run->work.input_name;
    uint32_t source = 0;
    if (!csr->vertex_count)
        return hr_set_error(-EINVAL, "%s has no vertices", name);
    if (!csr_find(csr, id, &source))
        return hr_set_error(-ERANGE,
                            "the source %" PRIu64 " is not a vertex of %s, whose %" PRIu32
                            " ids lie between %" PRIu64 " and %" PRIu64,
                            id, name, csr->vertex_count, csr_id_of(csr, 0),
                            csr_id_of(csr, csr->vertex_count - 1));
    uint32_t *levels = allocate(csr->vertex_count, sizeof *levels, "the vertices");
    if (!levels)
        return -ENOMEM;
    int status = bfs_run(&run->graph, source, levels, progress_show);
    if (!status)
        status = write_levels(run, levels);
    free(levels);
    return status;
}

int graph_bfs_main(int argc, char **argv) {
    uint64_t source = 0;
    const graph_algorithm algorithm = {.name = "headrace graph bfs",
                                       .usage = "FILE --source V -o OUT [OPTIONS]",
                                       .about = about,
                                       .option = {.name = "source",
                                                  .integer = &source,
                                                  .placeholder = "V",
                                                  .required = true,
                                                  .help = "the id of the vertex to start from"},
                                       .run = search,
                                       .state = &source};
    return graph_run(&algorithm, argc, argv);
}
