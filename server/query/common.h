/* What the queries share: filters, keys and rows. */
#ifndef KILN_SERVER_QUERY_COMMON_H
#define KILN_SERVER_QUERY_COMMON_H

#include "cache/query.h"
#include "server/query/query.h"
#include "server/server.h"

#define MAX_TOOLCHAINS 64

/* X(parameter, member of CacheFilter) */
#define TEXT_FILTERS(X)              \
    X("key", key_prefix)             \
    X("toolchain", toolchain_prefix) \
    X("kernel", kernel)              \
    X("target", target)              \
    X("namespace", space)
#define NUMBER_FILTERS(X)          \
    X("min_bytes", min_size_bytes) \
    X("max_bytes", max_size_bytes) \
    X("min_age_s", min_age_s)      \
    X("max_age_s", max_age_s)      \
    X("min_idle_s", min_idle_s)    \
    X("min_hits", min_hits)

#define TEXT_FILTER_PARAMETER(name, member) {name, PARAMETER_TEXT},
#define NUMBER_FILTER_PARAMETER(name, member) {name, PARAMETER_UINT},
#define FILTER_PARAMETERS \
    TEXT_FILTERS(TEXT_FILTER_PARAMETER) NUMBER_FILTERS(NUMBER_FILTER_PARAMETER)

/* Those that a fleet's methods take too. */
// clang-format off
#define LS_PARAMETERS                                                                 \
    {"sort", PARAMETER_TEXT}, {"reverse", PARAMETER_BOOL}, {"limit", PARAMETER_UINT}, \
    {"offset", PARAMETER_UINT}, FILTER_PARAMETERS
#define EXPORT_PARAMETERS {"part", PARAMETER_UINT}, {"cursor", PARAMETER_UINT}, FILTER_PARAMETERS
#define IMPORT_PARAMETERS                                                              \
    {"data", PARAMETER_BYTES}, {"part", PARAMETER_UINT}, {"records", PARAMETER_BYTES}, \
    {"keys", PARAMETER_BYTES},
// clang-format on

bool query_read_filter(Job *job, CacheFilter *filter);

/* Passes on what a cache function returned. */
bool query_check(Job *job, const char *failure);

/* The one entry whose key starts with the `key` parameter, to release. Null after an error. */
CacheEntry *query_find_entry(Job *job);
/* Fails the job, because none or several keys start with the prefix. */
bool query_refuse_prefix(Job *job, const char *prefix, int match_count);

/* The sum of one member of the results that fleet_call gave. */
uint64_t query_sum(const msgpack_object *answers, const char *name);

void query_put_key(Writer *writer, const char *name, const CacheKey *key);
/* Adds members to an open map. */
void query_put_row(Writer *writer, const CacheRow *row);

/* What a member of CacheFacts is called in replies. */
const char *query_field_name(const char *member);

/* The value of an entry as a map, in the job's zone. */
bool query_unpack(Job *job, const CacheEntry *entry, msgpack_object *value);

#endif
