/* Finds cubins that are cut short among those that this server's assemblers did not make: in
 * clients' files, in bundles, and in what release 1.0.0 cached. Their checksums are right, since
 * the cut came first. */
#ifndef KILN_SERVER_QUERY_CUT_CUBINS_H
#define KILN_SERVER_QUERY_CUT_CUBINS_H

#include "cache/cache.h"

/* A client's file is judged only if its name ends in ".cubin". */
bool cut_cubin_is_in(const CacheEntry *entry);

/* Returns how many there were. A read-only cache keeps them. */
uint64_t cut_cubins_remove(Cache *cache);

#endif
