/* Numbers sparse 64-bit ids from 0 up, in the order in which they first appear. */
#ifndef APPS_GRAPH_FORMATS_VERTEX_MAP_H
#define APPS_GRAPH_FORMATS_VERTEX_MAP_H

#include <stdint.h>

/* One value of 32 bits stays free to mean "none". */
#define MAX_VERTICES (UINT32_MAX - 1)

/* Start from zeros. */
typedef struct vertex_map {
    uint64_t *ids; /* by number */
    uint32_t count;
    uint32_t *slots; /* a hash table of numbers plus one, at most half full */
    uint64_t slot_count;
} vertex_map;

/* Finds the id's number, adding it if it is new. */
int vertex_map_add(vertex_map *map, uint64_t id, uint32_t *number);

/* Ends the adding: sorts `ids`, and gives the new place of each number. The caller frees that. */
int vertex_map_sort(vertex_map *map, uint32_t **places);

void vertex_map_free(vertex_map *map);

/* For qsort() and bsearch() on ids. */
int vertex_compare_ids(const void *left, const void *right);

#endif
