/* A cache in a folder of the test's own, and numbered entries whose right values are known. */
#ifndef KILN_TESTS_CACHE_FIXTURE_H
#define KILN_TESTS_CACHE_FIXTURE_H

#include "cache/query.h"

#include <criterion/criterion.h>
#include <sqlite3.h>
#include <stdatomic.h>

#define MEBIBYTE (1u << 20)
#define RESERVE_BYTES (256u << 10)

extern char folder[64];
extern Cache *cache;
extern atomic_int warning_count;

void set_up(void);
void tear_down(void);

/* Closes the cache if it is open. */
void reopen_with(uint64_t disk_limit_bytes, size_t memory_limit_bytes);
void reopen(void);
void close_cache(void);

/* Valid until the next call. */
const char *in_folder(const char *name);

/* The value cannot be compressed, and depends on the number alone. */
CacheEntry *make_entry(unsigned number, size_t size);
CacheKey key_of(unsigned number);
CacheKey alias_of(unsigned number);
void put(unsigned number, size_t size);

/* Whether `name` is found. Fails the test if it gives anything but entry `number`. */
bool finds(CacheKey name, unsigned number);
bool has(unsigned number);

uint64_t counter(CacheCounter which);
uint64_t folder_bytes(size_t *file_count);

/* Another connection to the database, as another program would have. */
sqlite3 *open_database(void);
void run_sql(const char *sql);

#endif
