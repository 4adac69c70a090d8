/* headrace graph */
#include "graph.h"

#include "commands.h"
#include "progress.h"

enum {
    DEFAULT_SORT_BYTES = 256 << 20
};

static int load(graph_job *run, csr_options options) {
    job *work = &run->work;
    options.folder = work->temporary_folder;
    options.input_bytes = work->input_bytes;
    options.progress = progress_show;
    edge_reader reader;
    int status = edge_reader_open(&reader, work->input, work->input_name);
    if (!status)
        status = csr_build(&reader, &options, &run->csr);
    edge_reader_close(&reader);
    if (status)
        return status;
    progress_clear();
    if (*reader.note && !work->quiet)
        fprintf(stderr, "input:  %s\n", reader.note);
    return graph_open(work->context, &run->csr, work->settings.cache_bytes, &run->graph);
}

int graph_run(const graph_algorithm *algorithm, int argc, char **argv) {
    graph_job run = {0};
    job_init(&run.work);
    const char *file = NULL;
    const char *output_name = NULL;
    csr_options import = {.memory_bytes = DEFAULT_SORT_BYTES};
    const option_spec options[] = {
        {.name = "output",
         .letter = 'o',
         .text = &output_name,
         .placeholder = "OUT",
         .required = true,
         .help = "the text file to write, or - for standard output"},
        {.name = "undirected", .flag = &import.undirected, .help = "follow edges both ways"},
        {.name = "sort-memory",
         .size = &import.memory_bytes,
         .help = "host memory for sorting the edges (default: 256MiB)"},
        algorithm->option,
        {0}};
    const command_spec command = {.name = algorithm->name,
                                  .usage = algorithm->usage,
                                  .about = algorithm->about,
                                  .options = options,
                                  .shared_options = run.work.options,
                                  .operands = &file,
                                  .least_operands = 1,
                                  .most_operands = 1};
    int status = options_parse(&command, argc, argv);
    if (status != OPTIONS_PARSED)
        return status;

    if (!(status = job_start(&run.work, file, NULL, output_name)) && !(status = load(&run, import)))
        status = algorithm->run(&run, algorithm->state);
    job_report(status);
    graph_close(&run.graph);
    csr_free(&run.csr);
    return job_end(&run.work, status);
}

int graph_main(int argc, char **argv) {
    static const subcommand algorithms[] = {
        {"bfs", "breadth-first search: each vertex's distance from a source", graph_bfs_main}, {0}};
    return commands_dispatch("headrace graph",
                             "Runs an algorithm on an edge list or a Matrix Market file. The edges "
                             "stay on disk,\nand kernels read them through the cache.",
                             algorithms, argc, argv);
}
