/* Listing, removing and verifying entries. */
#include "cache/query.h"

#include "cache/internal.h"

#include <fnmatch.h>
#include <stdio.h>
#include <string.h>

#define ROWS_AT_ONCE 128

/* Every value is a bound parameter, and an unbound one is null. */
#define FILTER_SQL                                                                             \
    " (:toolchain IS NULL OR substr(toolchain, 1, length(:toolchain)) = lower(:toolchain))"    \
    " AND (:kernel IS NULL OR has_kernel(kernels, :kernel))"                                   \
    " AND (:target IS NULL OR target = :target OR emit = 'cubin' AND target = :target || 'a')" \
    " AND (:space IS NULL OR space = :space)"                                                  \
    " AND (:input IS NULL OR input = :input)"                                                  \
    " AND (:min_size IS NULL OR size_bytes >= :min_size)"                                      \
    " AND (:max_size IS NULL OR size_bytes <= :max_size)"                                      \
    " AND (:min_age IS NULL OR (:now - created_us) / 1000000 >= :min_age)"                     \
    " AND (:max_age IS NULL OR (:now - created_us) / 1000000 <= :max_age)"                     \
    " AND (:min_idle IS NULL OR (:now - used_us) / 1000000 >= :min_idle)"                      \
    " AND (:min_hits IS NULL OR hits >= :min_hits)"

static const char *reason_for(Cache *cache, int result) {
    if (result == SQLITE_OK)
        return NULL;
    if (result == SQLITE_BUSY)
        return "another process has locked the cache database; try again when it lets go";
    if (result != SQLITE_READONLY)
        return sqlite3_errstr(result);
    if (!cache->config.directory)
        return "this server has no cache folder; start it with --cache-dir";
    return "the cache folder cannot be used for this; the server's log says why";
}

static void has_kernel(sqlite3_context *context, int count, sqlite3_value **values) {
    (void)count;
    const char *kernels = (const char *)sqlite3_value_text(values[0]);
    const char *pattern = (const char *)sqlite3_value_text(values[1]);
    char names[CACHE_TEXT_LIMIT_BYTES + 1];
    snprintf(names, sizeof names, "%s", kernels ? kernels : "");
    bool found = false;
    char *rest = names;
    while (pattern && rest && !found)
        found = fnmatch(pattern, strsep(&rest, " "), 0) == 0;
    sqlite3_result_int(context, found);
}

static void bind_text(sqlite3_stmt *statement, const char *name, const char *text) {
    sqlite3_bind_text(statement, sqlite3_bind_parameter_index(statement, name), text, -1,
                      SQLITE_STATIC);
}

static void bind_number(sqlite3_stmt *statement, const char *name, uint64_t number) {
    if (number != 0)
        sqlite3_bind_int64(statement, sqlite3_bind_parameter_index(statement, name),
                           number > INT64_MAX ? INT64_MAX : (int64_t)number);
}

/* Binds the key that starts with `prefix` and goes on with `digit`. A prefix that no key has
 * leaves the parameter null, which matches nothing. */
static int bind_padded_key(sqlite3_stmt *statement, const char *name, const char *prefix,
                           char digit) {
    char hex[2 * CACHE_KEY_BYTES];
    size_t length = strlen(prefix);
    CacheKey key;
    memset(hex, digit, sizeof hex);
    memcpy(hex, prefix, length < sizeof hex ? length : sizeof hex);
    if (length > sizeof hex || !cache_key_from_hex(hex, sizeof hex, &key))
        return SQLITE_OK;
    return sqlite3_bind_blob(statement, sqlite3_bind_parameter_index(statement, name), &key,
                             sizeof key, SQLITE_TRANSIENT);
}

static int bind_filter(sqlite3_stmt *statement, const CacheFilter *filter) {
    bind_text(statement, ":toolchain", filter->toolchain_prefix);
    bind_text(statement, ":kernel", filter->kernel);
    bind_text(statement, ":target", filter->target);
    bind_text(statement, ":space", filter->space);
    sqlite3_bind_blob(statement, sqlite3_bind_parameter_index(statement, ":input"), filter->input,
                      sizeof *filter->input, SQLITE_STATIC);
    bind_number(statement, ":min_size", filter->min_size_bytes);
    bind_number(statement, ":max_size", filter->max_size_bytes);
    bind_number(statement, ":min_age", filter->min_age_s);
    bind_number(statement, ":max_age", filter->max_age_s);
    bind_number(statement, ":min_idle", filter->min_idle_s);
    bind_number(statement, ":min_hits", filter->min_hits);
    bind_number(statement, ":after", filter->after_id);
    bind_number(statement, ":now", (uint64_t)cache_now_us());
    if (!filter->key_prefix)
        return SQLITE_OK;
    int result = bind_padded_key(statement, ":low", filter->key_prefix, '0');
    return result == SQLITE_OK ? bind_padded_key(statement, ":high", filter->key_prefix, 'f')
                               : result;
}

/* `columns` and `ending` are ours, never a client's. */
static int select_entries(Store *store, const char *columns, const CacheFilter *filter,
                          const char *ending, sqlite3_stmt **statement) {
    char sql[2048];
    snprintf(sql, sizeof sql, "SELECT %s FROM entries WHERE %s %s " FILTER_SQL " %s", columns,
             filter->key_prefix ? "key BETWEEN :low AND :high AND" : "",
             filter->after_id ? "id > :after AND" : "", ending);
    *statement = NULL;
    int result = sqlite3_create_function(store_database(store), "has_kernel", 2, SQLITE_UTF8, NULL,
                                         has_kernel, NULL, NULL);
    if (result == SQLITE_OK)
        result = sqlite3_prepare_v2(store_database(store), sql, -1, statement, NULL);
    return result == SQLITE_OK ? bind_filter(*statement, filter) : result;
}

static const char *column_text(sqlite3_stmt *statement, int column) {
    const char *text = (const char *)sqlite3_column_text(statement, column);
    return text ? text : "";
}

static CacheRow read_row(sqlite3_stmt *statement) {
    CacheRow row;
    int column = 0;
    row.id = (uint64_t)sqlite3_column_int64(statement, column++);
    row.key = store_column_key(statement, column++);
    row.facts.input = store_column_key(statement, column++);
#define X(member) row.facts.member = column_text(statement, column++);
    CACHE_TEXTS(X)
#undef X
    row.facts.cost_us = (uint64_t)sqlite3_column_int64(statement, column++);
    row.size_bytes = (uint64_t)sqlite3_column_int64(statement, column++);
    row.stored_bytes = (uint64_t)sqlite3_column_int64(statement, column++);
    row.created_us = sqlite3_column_int64(statement, column++);
    row.used_us = sqlite3_column_int64(statement, column++);
    row.hits = (uint64_t)sqlite3_column_int64(statement, column);
    return row;
}

static int visit_rows(Store *store, const CacheQuery *query, CacheVisitor *visit, void *context) {
    static const struct {
        const char *column;
        bool descending;
    } orders[] = {
#define X(name, text, column, descending) {column, descending},
        CACHE_ORDERS(X)
#undef X
    };
    char ending[128];
    snprintf(ending, sizeof ending,
             "ORDER BY %s %s LIMIT ifnull(:limit, -1) OFFSET ifnull(:skip, 0)",
             orders[query->order].column,
             orders[query->order].descending != query->reverse ? "DESC" : "ASC");
    sqlite3_stmt *statement;
    int result = select_entries(store, "*", &query->filter, ending, &statement);
    if (result == SQLITE_OK) {
        bind_number(statement, ":limit", query->limit);
        bind_number(statement, ":skip", query->offset);
    }
    while (result == SQLITE_OK && sqlite3_step(statement) == SQLITE_ROW) {
        CacheRow row = read_row(statement);
        if (!visit(context, &row))
            break;
    }
    int last = sqlite3_finalize(statement);
    return result == SQLITE_OK ? last : result;
}

const char *cache_flush(Cache *cache) {
    return reason_for(cache, writer_run(cache, NULL, NULL));
}

const char *cache_list(Cache *cache, const CacheQuery *query, CacheVisitor *visit, void *context) {
    /* A cache that cannot be written can still be listed. */
    cache_flush(cache);
    Store *reader = disk_borrow_reader(cache);
    if (!reader)
        return reason_for(cache, SQLITE_READONLY);
    int result = visit_rows(reader, query, visit, context);
    disk_return_reader(cache, reader, result);
    return reason_for(cache, result);
}

CacheEntry *cache_peek(Cache *cache, const CacheKey *name) {
    pthread_mutex_lock(&cache->lock);
    Entry *entry = memory_find(&cache->memory, name);
    CacheEntry *found = entry ? cache_entry_retain(&entry->public) : NULL;
    pthread_mutex_unlock(&cache->lock);
    return found ? found : cache_read(cache, name);
}

typedef struct {
    CacheFilter filter;
    uint64_t limit_bytes;
    uint64_t removed;
} Removal;

static int select_rows(Store *store, CacheFilter *filter, StoreRow *rows, size_t *count) {
    sqlite3_stmt *statement;
    *count = 0;
    int result = select_entries(store, STORE_ROW_COLUMNS, filter, "ORDER BY id", &statement);
    if (result == SQLITE_OK)
        result = store_take_rows(statement, rows, ROWS_AT_ONCE, count);
    sqlite3_finalize(statement);
    if (*count > 0)
        filter->after_id = (uint64_t)rows[*count - 1].id;
    return result;
}

/* A filter cannot be tried on what has no row, so all of that goes. So does whatever a reader
 * brought back while its row was being deleted. */
static void forget_removed(Cache *cache, const StoreRow *rows, size_t count, bool unstored_too) {
    pthread_mutex_lock(&cache->lock);
    cache->removals++;
    for (size_t i = 0; i < count; i++) {
        Entry *entry = memory_find(&cache->memory, &rows[i].key);
        if (entry && !entry->unwritten)
            memory_remove(&cache->memory, entry);
    }
    Entry *entry = unstored_too ? TAILQ_FIRST(&cache->memory.by_recency) : NULL;
    while (entry) {
        Entry *next = TAILQ_NEXT(entry, by_recency);
        if (!entry->stored && !entry->unwritten)
            memory_remove(&cache->memory, entry);
        entry = next;
    }
    pthread_mutex_unlock(&cache->lock);
}

static int remove_matching(Cache *cache, void *argument) {
    Removal *removal = argument;
    CacheFilter filter = removal->filter;
    StoreRow rows[ROWS_AT_ONCE];
    size_t count = ROWS_AT_ONCE;
    int result = SQLITE_OK;
    while (result == SQLITE_OK && count == ROWS_AT_ONCE) {
        result = space_begin(cache);
        if (result != SQLITE_OK)
            break;
        result = select_rows(cache->store, &filter, rows, &count);
        for (size_t i = 0; result == SQLITE_OK && i < count; i++)
            result = space_delete(cache, &rows[i]);
        result = space_finish(cache, result);
        forget_removed(cache, rows, count, count < ROWS_AT_ONCE);
        if (result == SQLITE_OK)
            removal->removed += count;
    }
    return result;
}

const char *cache_remove(Cache *cache, const CacheFilter *filter, uint64_t *removed) {
    Removal removal = {.filter = *filter};
    int result = writer_run(cache, remove_matching, &removal);
    *removed = removal.removed;
    return reason_for(cache, result);
}

static int compact(Cache *cache, void *argument) {
    Removal *removal = argument;
    return space_compact(cache, removal->limit_bytes, &removal->removed);
}

const char *cache_collect(Cache *cache, uint64_t limit_bytes, uint64_t *removed) {
    Removal removal = {.limit_bytes = limit_bytes};
    int result = writer_run(cache, compact, &removal);
    *removed = removal.removed;
    return reason_for(cache, result);
}

static int check_structure(Store *reader) {
    int64_t faults = 0;
    int result = store_number(
        reader, "SELECT count(*) FROM pragma_integrity_check(1) WHERE integrity_check != 'ok'",
        &faults);
    return result == SQLITE_OK && faults > 0 ? SQLITE_CORRUPT : result;
}

/* Leaves the damaged rows at the front of `rows`. */
static int check_rows(Store *reader, StoreRow *rows, size_t count, size_t *damaged_count) {
    int result = SQLITE_OK;
    for (size_t i = 0; result == SQLITE_OK && i < count; i++) {
        StoreFound found;
        result = store_find(reader, &rows[i].key, &found);
        if (found.damaged)
            rows[(*damaged_count)++] = rows[i];
        cache_entry_release(found.entry);
    }
    return result;
}

static void remove_damaged(Cache *cache, const StoreRow *rows, size_t count) {
    for (size_t i = 0; i < count; i++) {
        char hex[CACHE_KEY_HEX_BYTES];
        uint64_t removed;
        cache_key_to_hex(&rows[i].key, hex);
        cache_remove(cache, &(CacheFilter){.key_prefix = hex}, &removed);
    }
    cache_count(cache, COUNTER_DAMAGED, count);
}

const char *cache_verify(Cache *cache, CacheVerdict *verdict) {
    *verdict = (CacheVerdict){0};
    cache_flush(cache);
    CacheFilter filter = {0};
    StoreRow rows[ROWS_AT_ONCE];
    size_t count = ROWS_AT_ONCE;
    int result = SQLITE_OK;
    /* A few rows to each read, so that the writer's checkpoints are not held up. */
    while (result == SQLITE_OK && count == ROWS_AT_ONCE) {
        Store *reader = disk_borrow_reader(cache);
        if (!reader)
            return reason_for(cache, SQLITE_READONLY);
        size_t damaged_count = 0;
        /* Pages that this connection has kept would hide damage to the file. */
        sqlite3_db_release_memory(store_database(reader));
        result = verdict->checked == 0 ? check_structure(reader) : SQLITE_OK;
        if (result == SQLITE_OK)
            result = select_rows(reader, &filter, rows, &count);
        if (result == SQLITE_OK)
            result = check_rows(reader, rows, count, &damaged_count);
        disk_return_reader(cache, reader, result);
        remove_damaged(cache, rows, damaged_count);
        verdict->checked += result == SQLITE_OK ? count : 0;
        verdict->damaged += damaged_count;
    }
    verdict->file_damaged = result == SQLITE_CORRUPT || result == SQLITE_NOTADB;
    if (!verdict->file_damaged)
        return reason_for(cache, result);
    cache_flush(cache);
    return NULL;
}
