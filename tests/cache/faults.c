/* A cache that is damaged, killed, locked, full, read-only or on a network. */
#include "tests/cache/fixture.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <sys/wait.h>
#include <unistd.h>

#define NOBODY 65534

TestSuite(faults, .init = set_up, .fini = tear_down, .timeout = 120);

static void store_two_and_close(void) {
    reopen();
    put(1, 5000);
    put(2, 5000);
    close_cache();
}

static void overwrite(off_t offset, size_t size) {
    static const char junk[4096] = "this is not a database";
    int file = open(in_folder("cache.db"), O_WRONLY);
    for (size_t done = 0; done < size; done += sizeof junk)
        cr_assert_gt(pwrite(file, junk, sizeof junk, offset + (off_t)done), 0);
    close(file);
}

static void expect_rebuild_after(const char *damage) {
    store_two_and_close();
    run_sql(damage);
    reopen();
    cr_assert_not(finds(alias_of(1), 1));
    has(1);
    cr_assert_eq(counter(COUNTER_DAMAGED), 1);
    put(1, 5000);
    reopen();
    cr_assert(finds(alias_of(1), 1) && finds(alias_of(2), 2));
    cr_assert_eq(counter(COUNTER_DAMAGED), 1);
}

Test(faults, a_cut_record_is_a_miss) {
    expect_rebuild_after("UPDATE records SET record = substr(record, 1, 900) WHERE id = 1");
}

Test(faults, the_intact_record_of_another_key_is_a_miss) {
    expect_rebuild_after(
        "UPDATE records SET record = (SELECT record FROM records WHERE id = 2) WHERE id = 1");
}

Test(faults, an_alias_that_leads_to_another_entry_is_a_miss) {
    expect_rebuild_after("UPDATE aliases SET id = 2");
}

Test(faults, a_damaged_header_is_set_aside) {
    store_two_and_close();
    overwrite(0, 100);
    reopen();
    cr_assert_not(has(1));
    cr_assert_eq(counter(COUNTER_DAMAGED), 1);
    cr_assert_eq(warning_count, 1);
    cr_assert_eq(access(in_folder("cache.db.damaged"), F_OK), 0);
    put(1, 5000);
    reopen();
    cr_assert(has(1));
}

Test(faults, whichever_field_of_the_header_is_wrong_the_cache_works_again) {
    static const off_t offsets[] = {16, 18, 19, 20, 21, 31, 35, 39, 47, 55, 59, 60, 63, 71};
    for (size_t i = 0; i < sizeof offsets / sizeof *offsets; i++) {
        off_t offset = offsets[i];
        unlink(in_folder("cache.db"));
        unlink(in_folder("cache-v2.db"));
        store_two_and_close();
        int file = open(in_folder("cache.db"), O_RDWR);
        uint8_t byte;
        cr_assert_eq(pread(file, &byte, 1, offset), 1);
        byte ^= 0x55;
        cr_assert_eq(pwrite(file, &byte, 1, offset), 1);
        close(file);
        reopen();
        has(1);
        put(3, 5000);
        cache_flush(cache);
        put(4, 5000);
        reopen();
        cr_expect(has(4), "byte %ld", offset);
        close_cache();
    }
}

Test(faults, damage_met_while_running_is_set_aside_and_counters_are_kept) {
    store_two_and_close();
    reopen();
    cache_count(cache, COUNTER_COMPILES, 3);
    reopen();
    overwrite(8192, 32768);
    cr_assert_not(has(1));
    cache_flush(cache);
    cr_assert_eq(access(in_folder("cache.db.damaged"), F_OK), 0);
    put(1, 5000);
    reopen();
    cr_assert(has(1));
    cr_assert_eq(counter(COUNTER_COMPILES), 3);
}

Test(faults, a_deleted_database_is_made_again) {
    reopen();
    put(1, 100);
    cache_flush(cache);
    unlink(in_folder("cache.db"));
    unlink(in_folder("cache.db-wal"));
    unlink(in_folder("cache.db-shm"));
    put(2, 100);
    reopen();
    cr_assert(has(2));
}

static void write_until_killed(unsigned first, bool commits_first, int ready) {
    reopen_with(2 * MEBIBYTE, MEBIBYTE);
    /* On a busy machine, every kill could otherwise come before the first commit. */
    if (commits_first) {
        put(first % 400, 8000);
        cache_flush(cache);
    }
    close(ready);
    for (unsigned i = first;; i++) {
        put(i % 400, 8000);
        if (i % 16 == 0)
            cache_flush(cache);
    }
}

Test(faults, two_hundred_kills_under_write_load_leave_only_right_entries) {
    unsigned seed = 1;
    unsigned found = 0;
    for (unsigned round = 0; round < 200; round++) {
        int ready[2];
        cr_assert_eq(pipe(ready), 0);
        pid_t child = fork();
        if (child == 0)
            write_until_killed(round * 37, round % 10 == 9, ready[1]);
        close(ready[1]);
        /* Most kills land among writes, and the rest while the database is being opened. */
        char byte;
        if (round % 8 != 0)
            cr_assert_eq(read(ready[0], &byte, 1), 0);
        close(ready[0]);
        usleep(rand_r(&seed) % 15000);
        kill(child, SIGKILL);
        waitpid(child, NULL, 0);
        if (round % 10 != 9)
            continue;
        reopen();
        CacheVerdict verdict;
        cr_assert_null(cache_verify(cache, &verdict));
        for (unsigned i = 0; i < 400; i++)
            found += finds(alias_of(i), i);
        cr_assert_eq(counter(COUNTER_DAMAGED), 0);
        close_cache();
    }
    cr_assert_gt(found, 0);
    cr_assert_eq(warning_count, 0);
}

static void work_under_lock(bool locked_first) {
    store_two_and_close();
    if (!locked_first)
        reopen();
    sqlite3 *holder = open_database();
    cr_assert_eq(sqlite3_exec(holder, "BEGIN EXCLUSIVE", NULL, NULL, NULL), SQLITE_OK);
    if (locked_first)
        reopen();
    put(3, 100);
    cr_assert_not_null(cache_flush(cache));
    cr_assert_str_eq(cache_stats(cache).state, "locked");
    cr_assert(has(1) && has(3));
    sqlite3_close(holder);
    cr_assert_null(cache_flush(cache));
    cr_assert_str_eq(cache_stats(cache).state, "ok");
    reopen();
    cr_assert(has(2) && finds(alias_of(3), 3));
    cr_assert_eq(counter(COUNTER_DAMAGED), 0);
}

Test(faults, a_lock_taken_while_running_loses_nothing) {
    work_under_lock(false);
}

Test(faults, a_lock_held_at_the_start_loses_nothing) {
    work_under_lock(true);
}

Test(faults, a_lock_that_shuts_out_readers_too_loses_nothing) {
    store_two_and_close();
    sqlite3 *holder = open_database();
    const char *sql = "PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE";
    cr_assert_eq(sqlite3_exec(holder, sql, NULL, NULL, NULL), SQLITE_OK);
    reopen();
    put(3, 100);
    cr_assert_not_null(cache_flush(cache));
    cr_assert_str_eq(cache_stats(cache).state, "locked");
    cr_assert(has(1) && has(3));
    sqlite3_close(holder);
    reopen();
    cr_assert(has(2) && has(3));
}

Test(faults, two_caches_share_a_folder) {
    reopen();
    Cache *first = cache;
    put(1, 100);
    cache_count(cache, COUNTER_MISSES, 1);
    cache_flush(cache);
    cache = NULL;
    reopen();
    cr_assert(has(1));
    cache_count(cache, COUNTER_MISSES, 2);
    cache_close(first);
    reopen();
    cr_assert_eq(counter(COUNTER_MISSES), 3);
}

static void limit_file_size(rlim_t bytes) {
    cr_assert_eq(setrlimit(RLIMIT_FSIZE, &(struct rlimit){bytes, RLIM_INFINITY}), 0);
}

Test(faults, a_full_disk_gives_one_warning_and_recovers) {
    store_two_and_close();
    reopen();
    limit_file_size(200000);
    for (unsigned i = 10; i < 30; i++) {
        put(i, 50000);
        cache_flush(cache);
        cr_assert(has(i));
    }
    cr_assert(has(1));
    cr_assert_eq(warning_count, 1);
    cr_assert_gt(counter(COUNTER_DROPPED_WRITES), 0);
    limit_file_size(RLIM_INFINITY);
    put(3, 100);
    reopen();
    cr_assert(has(2) && has(3));
    cr_assert_eq(counter(COUNTER_DAMAGED), 0);
}

Test(faults, a_disk_full_from_the_start_still_gives_hits) {
    store_two_and_close();
    signal(SIGXFSZ, SIG_IGN);
    limit_file_size(0);
    reopen();
    put(3, 100);
    bool found = has(1) && has(3);
    limit_file_size(RLIM_INFINITY);
    cr_assert(found);
    cr_assert_eq(warning_count, 1);
}

Test(faults, a_read_only_cache_gives_hits_and_one_warning) {
    store_two_and_close();
    chmod(in_folder("cache.db"), 0444);
    chmod(folder, 0555);
    /* Permissions mean nothing to root. */
    bool root = getuid() == 0;
    cr_assert(!root || setresuid(NOBODY, NOBODY, 0) == 0);
    reopen();
    put(3, 100);
    bool found = finds(alias_of(1), 1) && has(3);
    CacheStats stats = cache_stats(cache);
    close_cache();
    cr_assert(!root || setresuid(0, 0, 0) == 0);
    cr_assert(found);
    cr_assert_str_eq(stats.state, "read-only");
    cr_assert_eq(warning_count, 1);
}

static uint32_t pretended_type;

/* Takes the place of the C library's. */
int statfs(const char *file, struct statfs *buf) {
    int result = (int)syscall(SYS_statfs, file, buf);
    if (pretended_type)
        buf->f_type = pretended_type;
    return result;
}

static void expect_no_write_ahead_log(uint32_t type) {
    store_two_and_close();
    pretended_type = type;
    reopen();
    put(3, 100);
    cr_assert_null(cache_flush(cache));
    cr_assert_neq(access(in_folder("cache.db-wal"), F_OK), 0);
    cr_assert_neq(access(in_folder("cache.db-shm"), F_OK), 0);
    cr_assert_eq(warning_count, 1);
    reopen();
    cr_assert(has(1) && has(3) && cache_stats(cache).network_filesystem);
}

Test(faults, there_is_no_write_ahead_log_on_nfs) {
    expect_no_write_ahead_log(0x6969);
}

Test(faults, there_is_no_write_ahead_log_on_fuse) {
    expect_no_write_ahead_log(0x65735546);
}

Test(faults, there_is_no_write_ahead_log_on_gfs2) {
    expect_no_write_ahead_log(0x01161970);
}

Test(faults, there_is_no_write_ahead_log_on_ocfs2) {
    expect_no_write_ahead_log(0x7461636f);
}

static _Atomic uint64_t disk_bytes = UINT64_MAX;

static bool has_room_to_grow(int file, off_t end) {
    struct stat status;
    size_t file_count;
    return fstat(file, &status) != 0 || end <= status.st_size ||
           folder_bytes(&file_count) + (uint64_t)(end - status.st_size) <= disk_bytes;
}

static atomic_int writes_until_crash;

static ssize_t write_to_small_disk(int file, const void *data, size_t size, off_t offset) {
    if (atomic_fetch_sub(&writes_until_crash, 1) == 1)
        raise(SIGKILL);
    if (has_room_to_grow(file, offset + (off_t)size))
        return pwrite(file, data, size, offset);
    errno = ENOSPC;
    return -1;
}

static int allocate_on_small_disk(int file, off_t offset, off_t size) {
    return has_room_to_grow(file, offset + size) ? posix_fallocate(file, offset, size) : ENOSPC;
}

static void replace_system_call(const char *name, sqlite3_syscall_ptr replacement) {
    sqlite3_vfs *system = sqlite3_vfs_find(NULL);
    system->xSetSystemCall(system, name, replacement);
}

/* Unlike a limit on file size, it lets any byte be overwritten, and a file use another's room. */
static void use_small_disk(uint64_t bytes) {
    disk_bytes = bytes;
    replace_system_call("pwrite", (sqlite3_syscall_ptr)write_to_small_disk);
    replace_system_call("pwrite64", (sqlite3_syscall_ptr)write_to_small_disk);
    replace_system_call("fallocate", (sqlite3_syscall_ptr)allocate_on_small_disk);
}

Test(faults, collecting_mends_a_disk_that_the_cache_has_filled) {
    use_small_disk(2 * MEBIBYTE);
    reopen();
    for (unsigned i = 0; i < 1000 && counter(COUNTER_DROPPED_WRITES) < 20; i++) {
        put(i, 9000);
        cache_flush(cache);
    }
    CacheVerdict before;
    cr_assert_null(cache_verify(cache, &before));
    cr_assert_gt(before.checked, 150, "the log kept the disk to itself");
    uint64_t removed;
    cr_assert_null(cache_collect(cache, MEBIBYTE / 4, &removed));
    cr_assert(removed > 0 && removed < before.checked);
    put(5000, 9000);
    reopen();
    cr_assert(has(5000) && !has(0));
    cr_assert_eq(counter(COUNTER_DAMAGED), 0);
}

Test(faults, removing_works_with_no_free_byte_from_the_start) {
    reopen();
    for (unsigned i = 0; i < 300; i++)
        put(i, 5000);
    close_cache();
    size_t file_count;
    use_small_disk(folder_bytes(&file_count));
    reopen();
    cr_assert_str_eq(cache_stats(cache).state, "full");
    uint64_t removed;
    cr_assert_null(cache_remove(cache, &(CacheFilter){.target = "sm_90"}, &removed));
    cr_assert_eq(removed, 150);
    cr_assert_str_eq(cache_stats(cache).state, "ok");
    put(301, 5000);
    reopen();
    cr_assert(has(0) && !has(1) && has(301));
    CacheVerdict verdict;
    cr_assert_null(cache_verify(cache, &verdict));
    cr_assert(verdict.checked == 151 && !verdict.damaged && !verdict.file_damaged);
}

/* Returns whether the child was killed before it was done. */
static bool crash_on_full_disk(int write_count, bool collects) {
    pid_t child = fork();
    if (child == 0) {
        size_t file_count;
        uint64_t removed;
        use_small_disk(folder_bytes(&file_count));
        reopen();
        writes_until_crash = write_count;
        const char *failure =
            collects ? cache_collect(cache, 300000, &removed)
                     : cache_remove(cache, &(CacheFilter){.target = "sm_90"}, &removed);
        _exit(failure || removed == 0);
    }
    int status;
    waitpid(child, &status, 0);
    cr_assert(WIFSIGNALED(status) || WEXITSTATUS(status) == 0);
    return WIFSIGNALED(status);
}

static void crash_at_every_stage(bool collects) {
    bool crashed = true;
    int round = 0;
    for (; crashed; round++) {
        reopen();
        for (unsigned i = 0; i < 80; i++)
            put(i, 5000);
        close_cache();
        crashed = crash_on_full_disk(1 + 17 * round, collects);
        reopen();
        CacheVerdict verdict;
        cr_assert_null(cache_verify(cache, &verdict));
        cr_assert(!verdict.damaged && !verdict.file_damaged, "in round %d", round);
        for (unsigned i = collects ? 60 : 0; i < 80; i += 2)
            cr_assert(has(i), "entry %u, in round %d", i, round);
    }
    cr_assert_gt(round, 5);
}

Test(faults, a_crash_while_removing_from_a_full_disk_costs_no_other_entry) {
    crash_at_every_stage(false);
}

Test(faults, a_crash_while_collecting_on_a_full_disk_costs_no_other_entry) {
    crash_at_every_stage(true);
}

Test(faults, closing_saves_what_a_full_disk_dropped_or_counts_it) {
    for (int has_room = 0; has_room <= 1; has_room++) {
        reopen();
        limit_file_size(100000);
        put(1, 200000);
        cr_assert_not_null(cache_flush(cache));
        if (has_room)
            limit_file_size(RLIM_INFINITY);
        uint64_t unsaved_count = cache_close(cache);
        cache = NULL;
        limit_file_size(RLIM_INFINITY);
        reopen();
        cr_assert_eq(unsaved_count, !has_room);
        cr_assert_eq(has(1), has_room);
    }
}

Test(faults, a_database_set_aside_counts_towards_the_cap) {
    const uint64_t cap_bytes = 2 * MEBIBYTE;
    for (int round = 0; round < 2; round++) {
        reopen_with(cap_bytes, MEBIBYTE);
        cr_assert_eq(access(in_folder("cache.db.damaged"), F_OK) == 0, round == 1);
        cr_assert_eq(cache_stats(cache).disk_bytes > MEBIBYTE, round == 1);
        for (unsigned i = 0; i < 200; i++) {
            size_t file_count;
            put(i, 10000);
            cache_flush(cache);
            cr_assert_leq(folder_bytes(&file_count), cap_bytes * 11 / 10);
        }
        cr_assert(has(100));
        close_cache();
        overwrite(0, 100);
    }
}

static atomic_int writes_until_fault;

static ssize_t failing_write(int file, const void *data, size_t size, off_t offset) {
    if (atomic_fetch_sub(&writes_until_fault, 1) != 1)
        return pwrite(file, data, size, offset);
    errno = ENOSPC;
    return -1;
}

Test(faults, each_write_may_fail_in_turn) {
    replace_system_call("pwrite64", (sqlite3_syscall_ptr)failing_write);
    replace_system_call("pwrite", (sqlite3_syscall_ptr)failing_write);
    int fault = 0;
    for (bool met = true; met;) {
        unlink(in_folder("cache.db"));
        writes_until_fault = ++fault;
        reopen();
        put(1, 9000);
        cr_assert(has(1));
        close_cache();
        met = atomic_exchange(&writes_until_fault, 0) <= 0;
        reopen();
        cr_assert(has(1) || met);
        put(2, 100);
        reopen();
        cr_assert(has(2));
        cr_assert_eq(counter(COUNTER_DAMAGED), 0, "at write %d", fault);
        close_cache();
    }
    cr_assert_gt(fault, 20);
}
