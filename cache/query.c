/* Listing, collecting and verifying entries. */
#include "cache/query.h"

#include "cache/internal.h"

#include <stdio.h>
#include <string.h>

#define ROWS_AT_ONCE 128

const char *query_reason_for(Cache *cache, int result) {
    if (result == SQLITE_OK)
        return NULL;
    if (result == SQLITE_BUSY)
        return "another process has locked the cache database; try again when it lets go";
    if (result == SQLITE_FULL)
        return "the disk is full; free some space on it, and try again";
    if (result != SQLITE_READONLY)
        return sqlite3_errstr(result);
    if (!cache->config.directory)
        return "this server has no cache folder; start it with --cache-dir";
    return "the cache folder cannot be used for this; the server's log says why";
}

static const char *value_text(sqlite3_value *value) {
    const char *text = (const char *)sqlite3_value_text(value);
    return text ? text : "";
}

#define MATCHES_SQL \
    "matches(key, space, target, emit, toolchain, kernels, size_bytes, created_us, used_us, hits)"

/* The SQL function of MATCHES_SQL. */
static void row_matches(sqlite3_context *context, int count, sqlite3_value **values) {
    (void)count;
    CacheRow row = {0};
    const void *key = sqlite3_value_blob(*values);
    if (key && sqlite3_value_bytes(*values) == sizeof row.key)
        memcpy(&row.key, key, sizeof row.key);
    row.facts.space = value_text(*++values);
    row.facts.target = value_text(*++values);
    row.facts.emit = value_text(*++values);
    row.facts.toolchain = value_text(*++values);
    row.facts.kernels = value_text(*++values);
    row.size_bytes = (uint64_t)sqlite3_value_int64(*++values);
    row.created_us = sqlite3_value_int64(*++values);
    row.used_us = sqlite3_value_int64(*++values);
    row.hits = (uint64_t)sqlite3_value_int64(*++values);
    sqlite3_result_int(context, cache_filter_matches(sqlite3_user_data(context), &row));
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
    sqlite3_bind_blob(statement, sqlite3_bind_parameter_index(statement, ":input"), filter->input,
                      sizeof *filter->input, SQLITE_STATIC);
    bind_number(statement, ":after", filter->after_id);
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
    snprintf(sql, sizeof sql, "SELECT %s FROM entries WHERE %s %s %s " MATCHES_SQL " %s", columns,
             filter->key_prefix ? "key BETWEEN :low AND :high AND" : "",
             filter->after_id ? "id > :after AND" : "", filter->input ? "input = :input AND" : "",
             ending);
    *statement = NULL;
    int result = sqlite3_create_function(store_database(store), "matches", -1, SQLITE_UTF8,
                                         (void *)filter, row_matches, NULL, NULL);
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
    return query_reason_for(cache, writer_run(cache, NULL, NULL));
}

const char *cache_list(Cache *cache, const CacheQuery *query, CacheVisitor *visit, void *context) {
    /* A cache that cannot be written can still be listed. */
    cache_flush(cache);
    Store *reader = disk_borrow_reader(cache);
    if (!reader)
        return query_reason_for(cache, SQLITE_READONLY);
    int result = visit_rows(reader, query, visit, context);
    disk_return_reader(cache, reader, result);
    return query_reason_for(cache, result);
}

CacheEntry *cache_peek(Cache *cache, const CacheKey *name) {
    removals_refresh(cache);
    pthread_mutex_lock(&cache->lock);
    Entry *entry = memory_find(&cache->memory, name);
    CacheEntry *found = entry ? cache_entry_retain(&entry->public) : NULL;
    pthread_mutex_unlock(&cache->lock);
    return found ? found : cache_read(cache, name, &(const char *){0});
}

const char *cache_count_saved(Cache *cache, const CacheKey *keys, size_t count, uint64_t *saved) {
    *saved = 0;
    Store *reader = disk_borrow_reader(cache);
    if (!reader)
        return query_reason_for(cache, SQLITE_READONLY);
    int result = SQLITE_OK;
    for (size_t i = 0; result == SQLITE_OK && i < count; i++) {
        bool found = false;
        result = store_has_key(reader, &keys[i], &found);
        *saved += found;
    }
    disk_return_reader(cache, reader, result);
    return query_reason_for(cache, result);
}

int query_select_rows(Store *store, CacheFilter *filter, StoreRow *rows, size_t capacity,
                      size_t *count) {
    sqlite3_stmt *statement;
    *count = 0;
    int result = select_entries(store, STORE_ROW_COLUMNS, filter, "ORDER BY id", &statement);
    if (result == SQLITE_OK)
        result = store_take_rows(statement, rows, capacity, count);
    sqlite3_finalize(statement);
    if (*count > 0)
        filter->after_id = (uint64_t)rows[*count - 1].id;
    return result;
}

typedef struct {
    uint64_t limit_bytes;
    uint64_t removed;
} Collection;

static int compact(Cache *cache, void *argument) {
    Collection *collection = argument;
    return space_compact(cache, collection->limit_bytes, &collection->removed);
}

const char *cache_collect(Cache *cache, uint64_t limit_bytes, uint64_t *removed) {
    Collection collection = {.limit_bytes = limit_bytes};
    int result = writer_run(cache, compact, &collection);
    *removed = collection.removed;
    return query_reason_for(cache, result);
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
            return query_reason_for(cache, SQLITE_READONLY);
        size_t damaged_count = 0;
        /* Pages that this connection has kept would hide damage to the file. */
        sqlite3_db_release_memory(store_database(reader));
        result = verdict->checked == 0 ? check_structure(reader) : SQLITE_OK;
        if (result == SQLITE_OK)
            result = query_select_rows(reader, &filter, rows, ROWS_AT_ONCE, &count);
        if (result == SQLITE_OK)
            result = check_rows(reader, rows, count, &damaged_count);
        disk_return_reader(cache, reader, result);
        remove_damaged(cache, rows, damaged_count);
        verdict->checked += result == SQLITE_OK ? count : 0;
        verdict->damaged += damaged_count;
    }
    verdict->file_damaged = result == SQLITE_CORRUPT || result == SQLITE_NOTADB;
    if (!verdict->file_damaged)
        return query_reason_for(cache, result);
    cache_flush(cache);
    return NULL;
}
