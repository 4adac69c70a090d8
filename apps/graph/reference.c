#include "apps/graph/reference.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Of the sum of a result's terms, taken without their signs. */
static const double ROUNDING = 1e-9;

typedef struct problem {
    const csr_graph *csr;
    const uint32_t *words;
    const graph_task *task;
    size_t stride;
    uint32_t count;
    double *values;
    double *slack;
    void *spare; /* two doubles for each vertex, or four vertex numbers */
} problem;

static const uint32_t *edges_of(const problem *work, uint32_t vertex) {
    return work->words + work->csr->offsets[vertex] * work->stride;
}

#define EACH_EDGE(at, work, vertex)                                                                \
    for (const uint32_t *(at) = edges_of(work, vertex), *end = edges_of(work, (vertex) + 1);       \
         (at) < end; (at) += (work)->stride)

static void fill(const problem *work, double *values, double value) {
    for (uint32_t vertex = 0; vertex < work->count; ++vertex)
        values[vertex] = value;
}

static void search(const problem *work) {
    uint32_t *queue = work->spare;
    fill(work, work->values, INFINITY);
    work->values[queue[0] = work->task->source] = 0;
    for (uint32_t head = 0, tail = 1; head < tail; ++head) {
        EACH_EDGE(to, work, queue[head]) {
            if (isinf(work->values[*to]))
                work->values[queue[tail++] = *to] = work->values[queue[head]] + 1;
        }
    }
}

/* Each component is a ring of its vertices, and the smaller of two is renamed when they join. */
static void components(const problem *work) {
    uint32_t *names = work->spare;
    uint32_t *next = names + work->count;
    uint32_t *sizes = next + work->count;
    uint32_t *smallest = sizes + work->count;
    for (uint32_t vertex = 0; vertex < work->count; ++vertex) {
        names[vertex] = next[vertex] = vertex;
        sizes[vertex] = 1;
    }
    for (uint32_t vertex = 0; vertex < work->count; ++vertex) {
        EACH_EDGE(to, work, vertex) {
            bool keeps_own = sizes[names[vertex]] >= sizes[names[*to]];
            uint32_t kept = names[keeps_own ? vertex : *to];
            uint32_t lost = names[keeps_own ? *to : vertex];
            if (kept == lost)
                continue;
            for (uint32_t member = lost; names[member] == lost; member = next[member])
                names[member] = kept;
            uint32_t after = next[kept];
            next[kept] = next[lost];
            next[lost] = after;
            sizes[kept] += sizes[lost];
        }
    }
    for (uint32_t vertex = work->count; vertex--;)
        smallest[names[vertex]] = vertex;
    for (uint32_t vertex = 0; vertex < work->count; ++vertex)
        work->values[vertex] = smallest[names[vertex]];
}

static void pagerank(const problem *work) {
    double *sent = work->spare;
    double damping = work->task->damping;
    fill(work, work->values, 1.0 / work->count);
    for (uint32_t round = 0; round < work->task->iterations; ++round) {
        double dangling = 0;
        fill(work, sent, 0);
        for (uint32_t vertex = 0; vertex < work->count; ++vertex) {
            uint64_t degree = work->csr->offsets[vertex + 1] - work->csr->offsets[vertex];
            dangling += degree ? 0 : work->values[vertex];
            EACH_EDGE(to, work, vertex) {
                sent[*to] += work->values[vertex] / (double)degree;
            }
        }
        for (uint32_t vertex = 0; vertex < work->count; ++vertex)
            work->values[vertex] =
                (1 - damping) / work->count + damping * (sent[vertex] + dangling / work->count);
    }
    /* The kernels round what each edge carries to their fixed point. */
    double steps = (double)work->csr->edge_count / work->count + 1;
    for (uint32_t vertex = 0; vertex < work->count; ++vertex)
        work->slack[vertex] =
            work->values[vertex] * ROUNDING + (work->values[vertex] * work->count + 1) * steps *
                                                  work->task->iterations / GRAPH_WHOLE_RANK;
}

/* A binary heap of vertices by distance, with each one's place in it plus one. */
typedef struct heap {
    const double *keys;
    uint32_t *vertices;
    uint32_t *places;
    uint64_t size;
} heap;

static void heap_set(heap *open, uint64_t at, uint32_t vertex) {
    open->vertices[at] = vertex;
    open->places[vertex] = (uint32_t)at + 1;
}

static void heap_raise(heap *open, uint32_t vertex) {
    uint64_t at = open->places[vertex] ? open->places[vertex] - 1 : open->size++;
    for (; at && open->keys[open->vertices[(at - 1) / 2]] > open->keys[vertex]; at = (at - 1) / 2)
        heap_set(open, at, open->vertices[(at - 1) / 2]);
    heap_set(open, at, vertex);
}

static uint32_t heap_pop(heap *open) {
    uint32_t top = open->vertices[0];
    uint32_t moved = open->vertices[--open->size];
    uint64_t at = 0;
    for (uint64_t child = 1; child < open->size; at = child, child = 2 * at + 1) {
        child += child + 1 < open->size &&
                 open->keys[open->vertices[child + 1]] < open->keys[open->vertices[child]];
        if (open->keys[open->vertices[child]] >= open->keys[moved])
            break;
        heap_set(open, at, open->vertices[child]);
    }
    heap_set(open, at, moved);
    open->places[top] = 0;
    return top;
}

static void dijkstra(const problem *work) {
    heap open = {work->values, work->spare, (uint32_t *)work->spare + work->count, 0};
    fill(work, work->values, INFINITY);
    work->values[work->task->source] = 0;
    heap_raise(&open, work->task->source);
    while (open.size) {
        uint32_t vertex = heap_pop(&open);
        EACH_EDGE(to, work, vertex) {
            double offer = work->values[vertex] + csr_weight(work->csr, to);
            if (offer < work->values[*to] && offer >= work->values[vertex]) {
                work->values[*to] = offer;
                heap_raise(&open, *to);
            }
        }
    }
}

static void multiply(const problem *work) {
    double *x = work->spare;
    double *x_slack = x + work->count;
    for (uint32_t vertex = 0; vertex < work->count; ++vertex) {
        work->values[vertex] = work->task->vector ? work->task->vector[vertex] : 1;
        work->slack[vertex] = fabs(work->values[vertex]) * ROUNDING;
    }
    for (uint32_t round = 0; round < work->task->iterations; ++round) {
        memcpy(x, work->values, work->count * sizeof *x);
        memcpy(x_slack, work->slack, work->count * sizeof *x);
        for (uint32_t vertex = 0; vertex < work->count; ++vertex) {
            work->values[vertex] = work->slack[vertex] = 0;
            EACH_EDGE(to, work, vertex) {
                work->values[vertex] += csr_weight(work->csr, to) * x[*to];
                work->slack[vertex] += fabs(csr_weight(work->csr, to)) * x_slack[*to];
            }
        }
    }
}

int reference_solve(const csr_graph *csr, const uint32_t *words, const graph_task *task,
                    graph_answer *answer) {
    static const char purpose[] = "the reference";
    static void (*const solvers[GRAPH_ALGORITHMS])(const problem *) = {[GRAPH_BFS] = search,
                                                                       [GRAPH_CC] = components,
                                                                       [GRAPH_PAGERANK] = pagerank,
                                                                       [GRAPH_SSSP] = dijkstra,
                                                                       [GRAPH_SPMV] = multiply};
    uint32_t count = csr->vertex_count;
    answer->values = allocate(count, sizeof(double), purpose);
    answer->slack = allocate(count, sizeof(double), purpose);
    void *spare = allocate(count, 2 * sizeof(double), purpose);
    problem work = {csr,   words,          task,          csr_edge_words(csr),
                    count, answer->values, answer->slack, spare};
    int status = answer->values && answer->slack && spare ? 0 : -ENOMEM;
    if (!status)
        solvers[task->algorithm](&work);
    free(spare);
    return status;
}

void reference_free(graph_answer *answer) {
    free(answer->values);
    free(answer->slack);
    *answer = (graph_answer){0};
}

int reference_compare(const csr_graph *csr, const graph_answer *answer, const double *results) {
    for (uint32_t vertex = 0; vertex < csr->vertex_count; ++vertex) {
        double expected = answer->values[vertex];
        if (results[vertex] != expected &&
            !(fabs(results[vertex] - expected) <= answer->slack[vertex]))
            return hr_set_error(-EBADMSG,
                                "vertex %" PRIu64 " got %.17g, but the reference gives %.17g",
                                csr_id_of(csr, vertex), results[vertex], expected);
    }
    return 0;
}

static int keep_edges(void *state, uint64_t first, size_t count, const uint32_t *words) {
    const problem *work = state;
    memcpy((uint32_t *)work->spare + first * work->stride, words,
           count * work->stride * sizeof *words);
    return 0;
}

int reference_verify(const csr_graph *csr, const graph_task *task, const double *results) {
    problem copy = {.stride = csr_edge_words(csr),
                    .spare = allocate(csr_edge_bytes(csr), 1, "the reference's edges")};
    graph_answer answer = {0};
    int status = copy.spare ? csr_scan(csr, task->progress, keep_edges, &copy) : -ENOMEM;
    if (!status && !(status = reference_solve(csr, copy.spare, task, &answer)))
        status = reference_compare(csr, &answer, results);
    reference_free(&answer);
    free(copy.spare);
    return status;
}
