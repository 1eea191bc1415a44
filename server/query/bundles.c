/* Exporting and importing bundles, one part to a request. The client holds the file. */
#include "cache/bundle.h"
#include "server/query/common.h"
#include "server/query/cut_cubins.h"

#include <stdlib.h>

#define MAP32_HEAD 0xdf

static uint32_t part_index(const Job *job) {
    return (uint32_t)field_uint(&job->params, "part", 0);
}

static bool export_part(Job *job) {
    CacheFilter filter;
    if (!query_read_filter(job, &filter))
        return false;
    uint64_t cursor = field_uint(&job->params, "cursor", 0);
    Span records = field_bytes(&job->params, "records");
    BundlePart part;
    const char *failure =
        records.data ? bundle_wrap((CacheBytes){records.data, records.size}, part_index(job),
                                   field_bool(&job->params, "last", true), &part)
                     : bundle_export(job->server->cache, &filter, part_index(job), cursor, &part);
    if (!query_check(job, failure))
        return false;
    put_bytes(&job->result, "keys", part.keys,
              part.keys ? part.entry_count * sizeof *part.keys : 0);
    put_bytes(&job->result, "data", part.data, part.size);
    put_uint(&job->result, "entries", part.entry_count);
    put_uint(&job->result, "cursor", part.cursor);
    put_bool(&job->result, "last", part.last);
    bundle_part_free(&part);
    return true;
}

typedef struct {
    Cache *cache;
    Writer keys; /* of the entries that were put */
    uint64_t refused_count;
} Import;

/* Values go to clients as they are, so one that is not a whole map would break their framing. */
static bool is_result(const CacheEntry *entry) {
    FrameScanner scanner = {0};
    return entry->size > 0 && entry->value[0] == MAP32_HEAD &&
           frame_scan(&scanner, (const char *)entry->value, entry->size, entry->size) ==
               FRAME_COMPLETE &&
           scanner.size == entry->size;
}

static void import_entry(void *context, CacheEntry *entry) {
    Import *import = context;
    if (!is_result(entry) || cut_cubin_is_in(entry)) {
        import->refused_count++;
        return;
    }
    cache_put(import->cache, entry);
    writer_append(&import->keys, &entry->key, sizeof entry->key);
}

/* Waiting for the disk also keeps the client from outrunning it. */
static bool put_saved_count(Job *job, Span keys) {
    Cache *cache = job->server->cache;
    size_t count = keys.size / sizeof(CacheKey);
    uint64_t saved = 0;
    if (count > 0 &&
        (!query_check(job, cache_flush(cache)) ||
         !query_check(job, cache_count_saved(cache, (const CacheKey *)keys.data, count, &saved))))
        return false;
    put_uint(&job->result, "entries", saved);
    return true;
}

static bool import_part(Job *job) {
    Span keys = field_bytes(&job->params, "keys");
    Span data = field_bytes(&job->params, "data");
    Span records = field_bytes(&job->params, "records");
    if ((keys.data != NULL) + (data.data != NULL) + (records.data != NULL) != 1)
        return job_set_error(job, ERROR_BAD_REQUEST,
                             "import needs one of `data`, `records` and `keys`");
    if (keys.data)
        return put_saved_count(job, keys);
    Import import = {.cache = job->server->cache};
    BundleProgress progress = {0};
    const char *failure = data.data ? bundle_read(data.data, data.size, part_index(job),
                                                  import_entry, &import, &progress)
                                    : bundle_read_records((CacheBytes){records.data, records.size},
                                                          import_entry, &import, &progress);
    put_uint(&job->result, "part_bytes", progress.part_bytes);
    put_uint(&job->result, "damaged", progress.damaged_count + import.refused_count);
    put_bool(&job->result, "last", progress.last);
    put_bytes(&job->result, "keys", import.keys.data, import.keys.size);
    job->result.failed |= import.keys.failed;
    bool is_done = failure ? job_set_error(job, ERROR_INVALID_INPUT, "%s", failure)
                           : put_saved_count(job, (Span){import.keys.data, import.keys.size});
    writer_free(&import.keys);
    return is_done;
}

static const Parameter export_parameters[] = {
    {"records", PARAMETER_BYTES}, {"last", PARAMETER_BOOL}, EXPORT_PARAMETERS{0}};
static const Parameter import_parameters[] = {IMPORT_PARAMETERS{0}};

const Method export_method = {"export", ROLE_READ, export_parameters, .query = export_part};
/* A bundle's checksums show that it is whole, not who made it, and its entries are served as this
 * server's own. */
const Method import_method = {"import", ROLE_ADMIN, import_parameters, .query = import_part};
