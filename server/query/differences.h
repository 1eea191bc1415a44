/* How two keys differ, in words. */
#ifndef KILN_SERVER_QUERY_DIFFERENCES_H
#define KILN_SERVER_QUERY_DIFFERENCES_H

#include "server/query/common.h"

/* A request or an entry. The spans may be absent. */
typedef struct {
    const CacheFacts *facts;
    Span source_path;
    Span assembler; /* "ptxas 13.0" */
} Subject;

/* Adds a map to an open array for each field that differs. `cached` is null if no entry is near. */
void differences_put(Writer *result, const Subject *wanted, const Subject *cached);

#endif
