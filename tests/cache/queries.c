/* Listing, removing, verifying and bundles. */
#include "cache/bundle.h"
#include "tests/cache/fixture.h"

#include <unistd.h>

/* Entry N has 100 * N bytes. */
static void set_up_six(void) {
    set_up();
    reopen();
    for (unsigned i = 1; i <= 6; i++)
        put(i, 100 * i);
}

TestSuite(queries, .init = set_up_six, .fini = tear_down, .timeout = 120);

static bool append_number(void *numbers, const CacheRow *row) {
    strncat(numbers, row->facts.kernels + strlen("kernel"), 1);
    return true;
}

static const char *listed(CacheQuery query) {
    static char numbers[16];
    numbers[0] = '\0';
    cr_assert_null(cache_list(cache, &query, append_number, numbers));
    return numbers;
}

static const char *matching(CacheFilter filter) {
    return listed((CacheQuery){filter, CACHE_BY_ID});
}

Test(queries, each_filter_selects) {
    cr_assert(has(2) && has(2) && has(5));
    cr_expect_str_eq(matching((CacheFilter){0}), "123456");
    cr_expect_str_eq(matching((CacheFilter){.target = "sm_80"}), "246");
    cr_expect_str_eq(matching((CacheFilter){.target = "' OR 1 --"}), "");
    cr_expect_str_eq(matching((CacheFilter){.toolchain_prefix = "BB"}), "36");
    cr_expect_str_eq(matching((CacheFilter){.kernel = "*[14]"}), "14");
    cr_expect_str_eq(matching((CacheFilter){.kernel = "helper"}), "123456");
    cr_expect_str_eq(matching((CacheFilter){.kernel = "help"}), "");
    cr_expect_str_eq(matching((CacheFilter){.min_size_bytes = 200, .max_size_bytes = 300}), "23");
    cr_expect_str_eq(matching((CacheFilter){.min_hits = 2}), "2");
    cr_expect_str_eq(matching((CacheFilter){.key_prefix = "not hex"}), "");
    run_sql("UPDATE entries SET created_us = 0 WHERE id = 4");
    cr_expect_str_eq(matching((CacheFilter){.min_age_s = 1000}), "4");
    cr_expect_str_eq(matching((CacheFilter){.max_age_s = 1000}), "12356");

    char hex[CACHE_KEY_HEX_BYTES];
    CacheKey key = key_of(3);
    cache_key_to_hex(&key, hex);
    hex[7] = '\0';
    cr_expect_str_eq(matching((CacheFilter){.key_prefix = hex}), "3");
}

Test(queries, orders_and_pages) {
    cr_assert(has(2) && has(2) && has(5));
    cr_expect_str_eq(listed((CacheQuery){.order = CACHE_BY_USED}), "526431");
    cr_expect_str_eq(listed((CacheQuery){.order = CACHE_BY_HITS, .limit = 2}), "25");
    cr_expect_str_eq(listed((CacheQuery){.order = CACHE_BY_SIZE, .offset = 4}), "21");
    cr_expect_str_eq(listed((CacheQuery){.order = CACHE_BY_SIZE, .reverse = true}), "123456");
}

Test(queries, removal_reaches_both_tiers_and_aliases) {
    uint64_t removed;
    cr_assert_null(cache_remove(cache, &(CacheFilter){.target = "sm_90"}, &removed));
    cr_assert_eq(removed, 3);
    cr_assert(!has(1) && !finds(alias_of(1), 1) && has(2));
    cr_assert_eq(cache_stats(cache).entries, 3);
}

Test(queries, collecting_gives_space_back_and_keeps_the_recent) {
    for (unsigned i = 10; i < 210; i++)
        put(i, 20000);
    cr_assert(has(1));
    uint64_t removed;
    size_t file_count;
    cr_assert_null(cache_collect(cache, MEBIBYTE, &removed));
    cr_assert_leq(folder_bytes(&file_count), MEBIBYTE * 11 / 10 + RESERVE_BYTES);
    cr_assert_eq(removed + cache_stats(cache).entries, 206);
    cr_assert(has(1) && has(209) && has(190) && !has(10));
}

Test(queries, verifying_removes_only_the_damaged) {
    cache_flush(cache);
    run_sql("UPDATE records SET record = zeroblob(300) WHERE id = 2");
    CacheVerdict verdict;
    cr_assert_null(cache_verify(cache, &verdict));
    cr_assert(verdict.checked == 6 && verdict.damaged == 1 && !verdict.file_damaged);
    cr_assert_str_eq(matching((CacheFilter){0}), "13456");
}

Test(queries, verifying_finds_damage_that_no_lookup_meets) {
    reopen();
    run_sql("PRAGMA writable_schema = ON; UPDATE sqlite_master SET sql = "
            "'CREATE INDEX entries_by_use ON entries (hits)' WHERE name = 'entries_by_use'");
    CacheVerdict verdict;
    cr_assert_null(cache_verify(cache, &verdict));
    cr_assert(verdict.file_damaged);
    cr_assert_eq(access(in_folder("cache.db.damaged"), F_OK), 0);
}

static void store_entry(void *context, CacheEntry *entry) {
    (void)context;
    cache_put(cache, entry);
}

Test(queries, a_bundle_of_several_parts_restores_every_entry) {
    for (unsigned i = 10; i < 40; i++)
        put(i, 100000);
    BundlePart parts[8];
    uint32_t count = 0;
    uint64_t cursor = 0;
    do {
        cr_assert_null(bundle_export(cache, &(CacheFilter){0}, count, cursor, &parts[count]));
        cursor = parts[count].cursor;
    } while (!parts[count++].last);
    cr_assert_eq(count, 3);

    uint64_t removed;
    BundleProgress progress;
    cr_assert_null(cache_remove(cache, &(CacheFilter){0}, &removed));
    cr_assert_not_null(bundle_read(parts[1].data, parts[1].size, 0, store_entry, NULL, &progress));
    for (uint32_t i = 0; i < count; i++) {
        cr_assert_null(bundle_read(parts[i].data, parts[i].size, i, store_entry, NULL, &progress));
        cr_assert(progress.part_bytes == parts[i].size && progress.last == (i + 1 == count));
        bundle_part_free(&parts[i]);
    }
    cr_assert_eq(cache_stats(cache).entries, 36);
    cr_assert(has(1) && has(39));
}

Test(queries, a_part_flipped_or_cut_anywhere_is_noticed) {
    BundlePart part;
    BundleProgress progress;
    cr_assert_null(bundle_export(cache, &(CacheFilter){.max_size_bytes = 200}, 0, 0, &part));
    for (size_t i = 0; i < part.size; i++) {
        cr_assert_null(bundle_read(part.data, i, 0, store_entry, NULL, &progress));
        cr_assert(progress.part_bytes > i && progress.entry_count == 0);
        part.data[i] ^= 1;
        const char *failure = bundle_read(part.data, part.size, 0, store_entry, NULL, &progress);
        cr_assert(failure || progress.part_bytes > part.size || progress.damaged_count > 0);
        cr_assert(has(1) && has(2));
        part.data[i] ^= 1;
    }
    bundle_part_free(&part);
}
