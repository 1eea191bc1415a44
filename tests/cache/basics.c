/* Keys, records, the two tiers, the cap and the schema. */
#include "cache/record.h"
#include "cache/store.h"
#include "tests/cache/fixture.h"

#include <pthread.h>

TestSuite(basics, .init = set_up, .fini = tear_down, .timeout = 120);

Test(basics, the_hash_is_sha256) {
    CacheKey key = cache_hash("abc", 3);
    char hex[CACHE_KEY_HEX_BYTES];
    cache_key_to_hex(&key, hex);
    cr_assert_str_eq(hex, "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
}

Test(basics, each_field_changes_the_key_and_none_runs_into_the_next) {
    CacheFacts facts[] = {
        {.space = "ab"},    {.target = "ab"},    {.emit = "ab"},   {.options = "ab"},
        {.compiler = "ab"}, {.toolchain = "ab"}, {.input = {{1}}}, {.target = "a", .emit = "b"},
    };
    for (size_t i = 0; i < sizeof facts / sizeof *facts; i++) {
        for (size_t j = 0; j < i; j++) {
            CacheKey left = cache_key(&facts[i]);
            CacheKey right = cache_key(&facts[j]);
            cr_assert_not(cache_key_equal(&left, &right), "%zu and %zu", i, j);
        }
    }
}

Test(basics, a_key_field_is_refused_instead_of_cut) {
    static char text[CACHE_TEXT_LIMIT_BYTES + 2];
    memset(text, 'x', sizeof text - 1);
    cr_assert_null(cache_entry_create(&(CacheFacts){.options = text}, "", 0));
}

Test(basics, a_record_flipped_or_cut_anywhere_is_damaged) {
    CacheEntry *entry = make_entry(1, 100);
    size_t size;
    uint8_t *record = record_encode(entry, &size);
    bool damaged;
    for (size_t i = 0; i < size; i++) {
        cr_assert(!record_decode(record, i, &damaged) && damaged);
        record[i] ^= 1;
        cr_assert(!record_decode(record, size, &damaged) && damaged);
        record[i] ^= 1;
    }
    CacheEntry *copy = record_decode(record, size, &damaged);
    cr_assert(cache_key_equal(&copy->key, &entry->key));
    cr_assert_arr_eq(copy->value, entry->value, 100);
    cache_entry_release(copy);
    cache_entry_release(entry);
    free(record);
}

Test(basics, entries_aliases_and_counters_survive_a_restart) {
    reopen();
    put(1, 5000);
    put(2, 0);
    cr_assert_eq(cache_stats(cache).entries, 2);
    cr_assert(finds(alias_of(1), 1));
    cache_count(cache, COUNTER_COMPILES, 7);
    reopen();
    CacheKey alias = alias_of(1);
    cr_assert_null(cache_find_in_memory(cache, &alias));
    cr_assert(finds(alias, 1) && finds(alias, 1) && has(2) && !has(3));
    cr_assert_eq(cache_stats(cache).entries, 2);
    cr_assert_eq(counter(COUNTER_COMPILES), 7);
    cr_assert_eq(counter(COUNTER_DISK_HITS), 2);
    cr_assert_eq(counter(COUNTER_MEMORY_HITS), 2);
    cr_assert_eq(counter(COUNTER_SAVED_US), 4000);
    cr_assert_eq(warning_count, 0);
}

Test(basics, a_put_replaces) {
    reopen();
    put(1, 10);
    cr_assert_null(cache_flush(cache));
    put(1, 20);
    put(1, 30);
    reopen();
    CacheKey key = key_of(1);
    CacheEntry *entry = cache_find(cache, &key);
    cr_assert_eq(entry->size, 30);
    cr_assert_eq(cache_stats(cache).entries, 1);
    cache_entry_release(entry);
}

Test(basics, the_memory_tier_keeps_to_its_limit) {
    reopen_with(256 * MEBIBYTE, MEBIBYTE);
    for (unsigned i = 0; i < 300; i++)
        put(i, 16000);
    cr_assert_null(cache_flush(cache));
    for (unsigned i = 0; i < 300; i++)
        cr_assert(finds(alias_of(i), i));
    cr_assert_leq(cache_stats(cache).memory_bytes, MEBIBYTE);
}

Test(basics, without_a_folder_entries_stay_in_memory) {
    cache = cache_open(&(CacheConfig){.memory_limit_bytes = MEBIBYTE});
    put(1, 100);
    cr_assert(has(1));
    cr_assert_str_eq(cache_stats(cache).state, "memory-only");
    cr_assert_eq(cache_stats(cache).entries, 1);
    cr_assert_not_null(cache_flush(cache));
}

static void fill_under_cap(unsigned count, size_t size, uint64_t cap_bytes) {
    reopen_with(cap_bytes, MEBIBYTE);
    uint64_t peak_bytes = 0;
    size_t file_count;
    for (unsigned i = 0; i < count; i++) {
        put(i, size);
        /* One entry stays in use throughout. */
        if (i % 8 == 0 && !has(0))
            cr_assert_fail("the entry in use was evicted at %u", i);
        if (i % (count / 100) == 0)
            cache_flush(cache);
        uint64_t bytes = i % 16 == 0 ? folder_bytes(&file_count) : 0;
        peak_bytes = bytes > peak_bytes ? bytes : peak_bytes;
    }
    cr_assert_null(cache_flush(cache));
    cr_assert_leq(peak_bytes, cap_bytes * 11 / 10);
    uint64_t bytes = folder_bytes(&file_count);
    cr_assert(bytes <= cap_bytes * 11 / 10 && bytes >= cap_bytes * 8 / 10, "%lu", bytes);
    cr_assert_leq(file_count, 4);
    cr_assert_eq(counter(COUNTER_DROPPED_WRITES), 0);
    cr_assert_eq(counter(COUNTER_EVICTIONS) + cache_stats(cache).entries, count);
    reopen_with(cap_bytes, MEBIBYTE);
    cr_assert(has(0) && !has(1) && has(count - 1));
}

Test(basics, many_small_entries_keep_to_the_cap) {
    fill_under_cap(12000, 200, 6 * MEBIBYTE);
}

Test(basics, large_entries_keep_to_a_small_cap) {
    fill_under_cap(400, 20000, MEBIBYTE);
}

Test(basics, a_flood_leaves_its_newest_entries) {
    reopen_with(MEBIBYTE, 32 * MEBIBYTE);
    sqlite3 *holder = open_database();
    cr_assert_eq(sqlite3_exec(holder, "BEGIN IMMEDIATE", NULL, NULL, NULL), SQLITE_OK);
    for (unsigned i = 0; i < 20000; i++)
        put(i, 100);
    sqlite3_close(holder);
    reopen_with(MEBIBYTE, MEBIBYTE);
    cr_assert(!has(0) && !has(15000) && has(19500) && has(19999));
    cr_assert_eq(counter(COUNTER_EVICTIONS) + cache_stats(cache).entries, 20000);
}

Test(basics, a_flood_of_large_entries_leaves_a_full_cache_of_its_newest) {
    reopen_with(2 * MEBIBYTE, 32 * MEBIBYTE);
    sqlite3 *holder = open_database();
    cr_assert_eq(sqlite3_exec(holder, "BEGIN IMMEDIATE", NULL, NULL, NULL), SQLITE_OK);
    for (unsigned i = 0; i < 2000; i++)
        put(i, 10000);
    sqlite3_close(holder);
    reopen_with(2 * MEBIBYTE, MEBIBYTE);
    for (unsigned i = 1860; i < 2000; i++)
        cr_assert(has(i), "%u", i);
    cr_assert_eq(counter(COUNTER_EVICTIONS) + cache_stats(cache).entries, 2000);
}

Test(basics, a_lowered_cap_shrinks_the_file) {
    reopen();
    for (unsigned i = 0; i < 400; i++)
        put(i, 20000);
    reopen_with(2 * MEBIBYTE, MEBIBYTE);
    cr_assert_null(cache_flush(cache));
    size_t file_count;
    cr_assert_leq(folder_bytes(&file_count), 2 * MEBIBYTE * 11 / 10);
    cr_assert(has(399) && !has(0));
}

Test(basics, an_entry_too_large_for_the_disk_evicts_nothing) {
    reopen_with(MEBIBYTE, 16 * MEBIBYTE);
    put(1, 100);
    put(2, 2 * MEBIBYTE);
    cr_assert(has(2));
    reopen();
    cr_assert(has(1) && !has(2));
}

static void *use_entries(void *argument) {
    unsigned first = (unsigned)(uintptr_t)argument;
    for (unsigned i = 0; i < 1500; i++) {
        unsigned number = (first + i * 7) % 200;
        if (!finds(alias_of(number), number))
            put(number, 8000);
    }
    return NULL;
}

Test(basics, clearing_and_evicting_beside_live_requests_gives_only_right_entries) {
    reopen_with(MEBIBYTE, MEBIBYTE / 4);
    pthread_t threads[4];
    for (uintptr_t i = 0; i < 4; i++)
        pthread_create(&threads[i], NULL, use_entries, (void *)i);
    uint64_t removed;
    for (int i = 0; i < 5; i++)
        cache_remove(cache, &(CacheFilter){0}, &removed);
    for (int i = 0; i < 4; i++)
        pthread_join(threads[i], NULL);
    cr_assert_null(cache_remove(cache, &(CacheFilter){0}, &removed));
    cr_assert_eq(cache_stats(cache).entries, 0);
    cr_assert_eq(cache_stats(cache).memory_bytes, 0);
    cr_assert_eq(counter(COUNTER_DAMAGED), 0);
}

Test(basics, a_migration_keeps_entries_and_a_failed_one_changes_nothing) {
    reopen();
    put(1, 100);
    close_cache();
    const char *steps[16];
    memcpy(steps, store_migrations, store_version * sizeof *steps);
    Store *store;
    cr_assert_eq(store_open(in_folder("cache.db"), STORE_WRITE, &store), SQLITE_OK);

    steps[store_version] = "DELETE FROM entries; nonsense";
    cr_assert_eq(store_migrate(store, steps, store_version + 1), SQLITE_ERROR);
    cr_assert_eq(store_check_version(store), SQLITE_OK);

    steps[store_version] = "ALTER TABLE entries ADD COLUMN added DEFAULT 5";
    cr_assert_eq(store_migrate(store, steps, store_version + 1), SQLITE_OK);
    int64_t added;
    cr_assert_eq(store_number(store, "SELECT sum(added) FROM entries", &added), SQLITE_OK);
    cr_assert_eq(added, 5);
    store_close(store);
}

Test(basics, a_later_schema_is_left_alone) {
    reopen();
    put(1, 100);
    close_cache();
    run_sql("PRAGMA user_version = 1000");
    reopen();
    put(2, 100);
    cr_assert_eq(warning_count, 1);
    reopen();
    cr_assert(!has(1) && has(2));
    close_cache();
    char *restore = sqlite3_mprintf("PRAGMA user_version = %d", store_version);
    run_sql(restore);
    sqlite3_free(restore);
    reopen();
    cr_assert(has(1));
}
