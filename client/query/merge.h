/* The listings of a fleet's servers, as one. */
#ifndef KILN_CLIENT_QUERY_MERGE_H
#define KILN_CLIENT_QUERY_MERGE_H

#include "client/query/filter.h"

/* Zero it to start. */
typedef struct {
    Writer copies; /* an array of Copy */
    msgpack_zone *zone;
} Merge;

/* The server's name must last as long as the merge. */
void merge_add(Merge *merge, const char *server, const msgpack_object *entry);

/* Gives each key once, in an order of `kiln ls --sort`, with its hits summed and with `servers`.
 * The array lasts until merge_free. */
msgpack_object_array merge_finish(Merge *merge, const char *order, bool reverse);
void merge_free(Merge *merge);

#endif
