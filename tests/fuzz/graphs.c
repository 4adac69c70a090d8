/* Edge lists, Matrix Market, GAP and imported graphs, vectors of values for their vertices, and
 * lists of ids. The first byte has the options, and the rest is the file. */
#include "ids.h"

#include <math.h>
#include <sys/param.h>

#include "apps/graph/formats/csr_build.h"
#include "apps/graph/formats/csr_file.h"
#include "apps/graph/formats/vertex_values.h"

enum {
    WEIGHT_USES = 3, /* in the two lowest bits */
    UNDIRECTED = 1 << 2,
    PIPED = 1 << 3,
    UNSEALED = 1 << 4, /* an imported graph without its padding and checksums */
    COLUMN = 1 << 5,   /* no graph, but ids if it is piped, and otherwise a vector */
    NAME_SHIFT = 6
};

enum {
    SORT_BYTES = 1024,            /* so that a few dozen edges need buckets */
    MAX_SORTED_VERTICES = 1 << 12 /* More are only slower. */
};

/* As docs/graph-format.md has it. */
typedef struct stored_header {
    uint64_t magic;
    uint32_t version, flags, weights, reserved;
    uint64_t vertex_count, edge_count, first_id, vertex_checksum, checksum;
} stored_header;

enum {
    HAS_IDS = 2,
    EDGE_ALIGNMENT = 4096
};

static uint8_t *seal(input rest, input *file) {
    stored_header head = {0};
    input start = input_part(&rest, sizeof head);
    memcpy(&head, start.data, start.size);
    uint64_t words = head.vertex_count * (head.flags & HAS_IDS ? 2 : 1) + 1;
    input vertices = input_part(&rest, words * sizeof(uint64_t));
    vertices.size -= vertices.size % sizeof(uint32_t);
    rest.size -= rest.size % sizeof(uint32_t);
    head.vertex_checksum = csr_checksum(vertices.data, vertices.size, 0);
    head.checksum = csr_checksum(&head, offsetof(stored_header, checksum), 0);
    uint64_t trailer = csr_checksum(rest.data, rest.size, 0);
    size_t used = sizeof head + vertices.size;
    size_t edges_at = roundup(used, EDGE_ALIGNMENT);
    uint8_t *memory = input_framed((input){(const uint8_t *)&head, sizeof head}, vertices,
                                   edges_at - used + rest.size + sizeof trailer, file);
    memcpy(mempcpy(memory + edges_at, rest.data, rest.size), &trailer, sizeof trailer);
    return memory;
}

static int put(void *file, const void *data, size_t bytes) {
    assert_int_equal(fwrite(data, 1, bytes, file), bytes);
    return 0;
}

/* Opening checks all that kernels rely on, so what can be imported must open again. */
static int check_importing(const csr_graph *graph) {
    FILE *file = input_file((input){(const uint8_t *)"", 0}, true);
    int status = csr_file_write(graph, &(csr_options){0}, put, file);
    if (!status) {
        csr_graph again;
        assert_int_equal(fflush(file), 0);
        assert_int_equal(csr_file_open(file, "imported", &again), 1);
        assert_int_equal(again.vertex_count, graph->vertex_count);
        assert_int_equal(again.edge_count, graph->edge_count);
        for (uint32_t vertex = 0, found = 0; vertex < graph->vertex_count; ++vertex)
            assert_true(csr_find(&again, csr_id_of(graph, vertex), &found) && found == vertex);
        csr_free(&again);
    }
    fclose(file);
    return status;
}

typedef struct reading {
    edge_reader reader;
    uint64_t edges;
    uint64_t loops;
} reading;

/* With no builder, it only checks the edges. */
static int feed(void *state, csr_builder *build) {
    reading *from = state;
    const edge_set *set = &from->reader.set;
    int status = 0;
    for (edge next; (status = edge_reader_next(&from->reader, &next)) > 0;) {
        assert_true(isfinite(next.weight));
        assert_true(next.weight >= 0 || from->reader.options.weights == WEIGHTS_FINITE);
        assert_true(!set->declares_vertices || (next.from - set->first_id < set->vertex_count &&
                                                next.to - set->first_id < set->vertex_count));
        ++from->edges;
        from->loops += next.from == next.to;
        /* One row may stand for millions of edges, and more are only slower. */
        from->reader.owed_count = MIN(from->reader.owed_count, 2);
        if (build)
            assert_int_equal(csr_add(build, next), 0);
    }
    return status;
}

static int check_text(FILE *file, const char *name, const csr_options *options) {
    reading from = {0};
    csr_graph graph = {0};
    const edge_options text = {.weights = options->weights, .undirected = options->undirected};
    int status = edge_reader_open(&from.reader, file, name, &text);
    if (!status && from.reader.set.vertex_count > MAX_SORTED_VERTICES) {
        status = feed(&from, NULL);
    } else if (!status && !(status = csr_build(&(csr_source){&from.reader.set, feed, &from},
                                               options, &graph))) {
        const edge_set *set = &from.reader.set;
        bool mirrored = (options->undirected || set->symmetric) && !set->has_reverses;
        assert_int_equal(graph.edge_count, from.edges + (mirrored ? from.edges - from.loops : 0));
        assert_int_equal(check_importing(&graph), 0);
    }
    csr_free(&graph);
    edge_reader_close(&from.reader);
    return status;
}

static int check_graph(FILE *file, const char *name, const csr_options *options) {
    csr_graph graph = {0};
    int status = fileno(file) < 0 ? 0 : csr_file_open(file, name, &graph);
    if (!status)
        status = check_text(file, name, options);
    else if (status > 0 && !(status = check_importing(&graph)) &&
             !(status = csr_rebuild(&graph, options)))
        assert_int_equal(check_importing(&graph), 0);
    csr_free(&graph);
    return status;
}

static int check_vector(FILE *file) {
    uint64_t ids[] = {1, 2, UINT64_MAX};
    double values[sizeof ids / sizeof *ids];
    const csr_graph graph = {.vertex_count = sizeof ids / sizeof *ids, .ids = ids};
    char path[sizeof "/proc/self/fd/2147483647"];
    snprintf(path, sizeof path, "/proc/self/fd/%d", fileno(file));
    int status = vertex_values_read(path, &graph, values);
    for (uint32_t i = 0; !status && i < graph.vertex_count; ++i)
        assert_true(isfinite(values[i]));
    return status;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const char *const names[] = {"g", "g.mtx", "g.sg", "g.hrg"};
    input content = input_start(data, size);
    uint64_t choice = input_number(&content, 1);
    if (choice & COLUMN && choice & PIPED) {
        check_ids(content, false);
        return 0;
    }
    const csr_options options = {.undirected = choice & UNDIRECTED,
                                 .weights = (weight_use)((choice & WEIGHT_USES) % WEIGHT_USES),
                                 .memory_bytes = SORT_BYTES};
    uint8_t *memory = choice & UNSEALED ? seal(content, &content) : NULL;
    FILE *file = input_file(content, !(choice & PIPED));
    assert_explained(choice & COLUMN ? check_vector(file)
                                     : check_graph(file, names[choice >> NAME_SHIFT], &options));
    fclose(file);
    free(memory);
    return 0;
}
