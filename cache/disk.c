/* The database file: opening it as well as its folder allows, lending connections to readers,
 * and carrying on when it is locked, full, read-only or damaged. */
#include "cache/internal.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/vfs.h>
#include <unistd.h>

#define REOPEN_INTERVAL_US 10000000
#define LOCK_PATIENCE_US 2000000
#define BARRED_PATIENCE_MS 1000
#define BARRED_PAUSE_MS 5
#define LOG_BUDGET_LIMIT_BYTES (16u << 20)
#define LOG_INDEX_BYTES (32u << 10)

/* The database, then the files that SQLite keeps beside it. */
static const char *const suffixes[] = {"", "-wal", "-shm", "-journal"};
#define SUFFIX_COUNT (sizeof suffixes / sizeof *suffixes)

Path disk_path(const Cache *cache, const char *infix, const char *suffix) {
    Path path;
    snprintf(path.text, sizeof path.text, "%s%s%s", cache->path, infix, suffix);
    return path;
}

uint64_t disk_log_budget_bytes(const Cache *cache) {
    uint64_t share = cache->config.disk_limit_bytes / 10;
    return share < LOG_BUDGET_LIMIT_BYTES ? share : LOG_BUDGET_LIMIT_BYTES;
}

uint64_t disk_database_budget_bytes(const Cache *cache) {
    uint64_t reserved = disk_log_budget_bytes(cache) + LOG_INDEX_BYTES + reserve_bytes(cache);
    uint64_t limit = cache->config.disk_limit_bytes;
    return limit > reserved ? limit - reserved : 0;
}

static bool is_network_filesystem(const char *directory) {
    static const uint32_t types[] = {
        0x00006969, /* NFS */
        0x0000517b, /* SMB */
        0xff534d42, /* CIFS */
        0xfe534d42, /* SMB2 */
        0x0bd00bd0, /* Lustre */
        0x47504653, /* GPFS */
        0x19830326, /* BeeGFS */
        0x00c36400, /* Ceph */
        0x5346414f, /* AFS */
        0x01021997, /* 9P */
        0x65735546, /* FUSE, and so sshfs, GlusterFS, virtiofs and mounted buckets */
        0x01161970, /* GFS2 */
        0x7461636f, /* OCFS2 */
        0x6b414653, /* kAFS */
        0x73757245, /* Coda */
        0x20030528, /* OrangeFS */
        0xaad7aaea, /* PanFS */
        0x18031977, /* Weka */
        0x786f4256, /* VirtualBox's shared folders */
    };
    struct statfs facts;
    if (statfs(directory, &facts) != 0)
        return false;
    for (size_t i = 0; i < sizeof types / sizeof *types; i++) {
        if ((uint32_t)facts.f_type == types[i])
            return true;
    }
    return false;
}

bool cache_make_directory(const char *directory) {
    char path[PATH_MAX];
    if (snprintf(path, sizeof path, "%s/", directory) >= (int)sizeof path) {
        errno = ENAMETOOLONG;
        return false;
    }
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        if (access(path, F_OK) != 0 && mkdir(path, 0700) != 0 && errno != EEXIST)
            return false;
        *slash = '/';
    }
    return access(path, W_OK | X_OK) == 0;
}

/* Leaves the reason in errno. */
static bool may_write(const Cache *cache) {
    if (!cache_make_directory(cache->config.directory))
        return false;
    for (size_t i = 0; i < SUFFIX_COUNT; i++) {
        if (access(disk_path(cache, "", suffixes[i]).text, R_OK | W_OK) != 0 && errno != ENOENT)
            return false;
    }
    return true;
}

/* Our statements are fixed, so a plain error means that the schema is not what we wrote. */
static bool means_damage(int result) {
    return result == SQLITE_CORRUPT || result == SQLITE_NOTADB || result == SQLITE_ERROR ||
           result == SQLITE_CONSTRAINT;
}

static bool means_locked(int result) {
    return result == SQLITE_BUSY || result == SQLITE_LOCKED || result == SQLITE_PROTOCOL;
}

/* A limit on file size or a quota shows as an I/O error. */
bool disk_means_full(int result) {
    return result == SQLITE_FULL || result == SQLITE_IOERR;
}

static void set_state(Cache *cache, DiskState state) {
    pthread_mutex_lock(&cache->lock);
    cache->state = state;
    cache->writable = cache->store || state == DISK_LOCKED;
    pthread_mutex_unlock(&cache->lock);
}

static uint64_t size_of_files(const Cache *cache, const char *infix) {
    uint64_t size_bytes = 0;
    for (size_t i = 0; i < SUFFIX_COUNT; i++) {
        struct stat file;
        if (stat(disk_path(cache, infix, suffixes[i]).text, &file) == 0)
            size_bytes += (uint64_t)file.st_size;
    }
    return size_bytes;
}

void disk_measure(Cache *cache, Store *store, size_t written_count) {
    uint64_t entries = 0;
    uint64_t bytes = 0;
    bool known = store && store_read_counter(store, "entries", &entries) == SQLITE_OK &&
                 store_read_counter(store, "bytes", &bytes) == SQLITE_OK;
    if (cache->damaged_bytes > 0)
        cache->damaged_bytes = size_of_files(cache, ".damaged");
    uint64_t disk_bytes = size_of_files(cache, "") + cache->damaged_bytes;
    pthread_mutex_lock(&cache->lock);
    if (known) {
        cache->stored_entries = entries;
        cache->stored_bytes = bytes;
    }
    cache->unwritten_count -= written_count;
    cache->disk_bytes = disk_bytes;
    pthread_mutex_unlock(&cache->lock);
}

static int load_counters(Cache *cache, Store *store) {
    uint64_t values[COUNTER_COUNT];
    for (int i = 0; i < COUNTER_COUNT; i++) {
        int result = store_read_counter(store, cache_counter_names[i], &values[i]);
        if (result != SQLITE_OK)
            return result;
    }
    pthread_mutex_lock(&cache->lock);
    for (int i = 0; i < COUNTER_COUNT; i++) {
        /* A file that knows less than we do has replaced ours, and is owed the difference. */
        uint64_t expected = cache->inherited[i] + cache->written_counts[i];
        if (values[i] < expected)
            cache->written_counts[i] -= expected - values[i];
        else
            cache->inherited[i] += values[i] - expected;
    }
    pthread_mutex_unlock(&cache->lock);
    cache->damaged_bytes = size_of_files(cache, ".damaged");
    disk_measure(cache, store, 0);
    return SQLITE_OK;
}

static int note_log_size(void *cache, sqlite3 *database, const char *name, int pages) {
    (void)database;
    (void)name;
    ((Cache *)cache)->log_pages = pages;
    return SQLITE_OK;
}

static int configure(Cache *cache, Store *store) {
    /* The write-ahead log's index is shared memory, which hosts cannot share over a network. */
    char sql[256];
    snprintf(sql, sizeof sql,
             "PRAGMA journal_mode = %s; PRAGMA synchronous = NORMAL; PRAGMA secure_delete = OFF;"
             "PRAGMA temp_store = MEMORY; PRAGMA journal_size_limit = %llu",
             cache->network_filesystem ? "TRUNCATE" : "WAL",
             (unsigned long long)disk_log_budget_bytes(cache));
    /* The hook also turns off SQLite's own checkpoints: the writer times them. */
    sqlite3_wal_hook(store_database(store), note_log_size, cache);
    /* Without a chunk size, SQLite ignores the hints of disk_reserve. */
    sqlite3_file_control(store_database(store), "main", SQLITE_FCNTL_CHUNK_SIZE,
                         &(int){STORE_PAGE_BYTES});
    return store_execute(store, sql);
}

int disk_reserve(Cache *cache) {
    int64_t pages;
    int result = store_number(cache->store, "PRAGMA page_count", &pages);
    if (result != SQLITE_OK)
        return result;
    sqlite3_int64 size_bytes = pages * STORE_PAGE_BYTES;
    result = sqlite3_file_control(store_database(cache->store), "main", SQLITE_FCNTL_SIZE_HINT,
                                  &size_bytes);
    return result == SQLITE_OK ? result : SQLITE_FULL;
}

static int open_for_writing(Cache *cache) {
    Store *store;
    trust_create_private(cache->path);
    int result = store_open(cache->path, STORE_WRITE, &store);
    if (result == SQLITE_OK)
        result = store_migrate(store, store_migrations, store_version);
    if (result == SQLITE_OK)
        result = configure(cache, store);
    if (result == SQLITE_OK)
        result = load_counters(cache, store);
    if (result != SQLITE_OK) {
        if (store)
            sqlite3_db_config(store_database(store), SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, NULL);
        store_close(store);
        return result;
    }
    stat(cache->path, &cache->opened_file);
    sharing_claim_files(cache);
    reserve_restore(cache);
    cache->store = store;
    cache->readable = true;
    cache->reader_access = STORE_READ;
    return SQLITE_OK;
}

static bool try_reading(Cache *cache, StoreAccess access) {
    Store *store;
    cache->readable = store_open(cache->path, access, &store) == SQLITE_OK &&
                      store_check_version(store) == SQLITE_OK &&
                      load_counters(cache, store) == SQLITE_OK;
    cache->reader_access = access;
    stat(cache->path, &cache->opened_file);
    store_close(store);
    sharing_note_files(cache);
    return cache->readable;
}

/* A log that is there may hold entries, and can be read where its index is there too. */
static bool open_for_reading(Cache *cache) {
    bool has_log = access(disk_path(cache, "", "-wal").text, R_OK) == 0;
    return (has_log && try_reading(cache, STORE_READ)) || try_reading(cache, STORE_READ_IMMUTABLE);
}

static void warn_unwritable(Cache *cache, const char *reason) {
    cache_warn(cache, WARNING_UNWRITABLE,
               "cannot write to the cache at %s (%s), so new results are kept in memory only; "
               "mend that, or choose another --cache-dir",
               cache->config.directory, reason);
}

void disk_discard_damaged(Cache *cache) {
    for (size_t i = 0; i < SUFFIX_COUNT; i++)
        unlink(disk_path(cache, ".damaged", suffixes[i]).text);
    disk_measure(cache, NULL, 0);
}

/* Keeps the latest for whoever wants to know what happened, until its room is needed. */
static void set_aside(Cache *cache) {
    disk_discard_damaged(cache);
    for (size_t i = 0; i < SUFFIX_COUNT; i++)
        rename(disk_path(cache, "", suffixes[i]).text,
               disk_path(cache, ".damaged", suffixes[i]).text);
    cache_count(cache, COUNTER_DAMAGED, 1);
    cache_warn(
        cache, WARNING_DAMAGED_FILE,
        "the cache database was damaged: it is now %s.damaged, and a new one takes its place",
        cache->path);
}

static int open_or_replace(Cache *cache) {
    int result = open_for_writing(cache);
    if (result == STORE_TOO_NEW) {
        snprintf(cache->path, sizeof cache->path, "%s/cache-v%d.db", cache->config.directory,
                 store_version);
        cache_warn(cache, WARNING_TOO_NEW,
                   "the cache database was written by a later Kiln and is left alone; using %s",
                   cache->path);
        result = open_for_writing(cache);
    }
    if (means_damage(result)) {
        set_aside(cache);
        result = open_for_writing(cache);
    }
    return result;
}

static void notice_network(Cache *cache) {
    bool network = is_network_filesystem(cache->config.directory);
    pthread_mutex_lock(&cache->lock);
    cache->network_filesystem = network;
    pthread_mutex_unlock(&cache->lock);
    if (network)
        cache_warn(cache, WARNING_NETWORK,
                   "the cache at %s is on a network file system, which is slower; "
                   "a --cache-dir on a local disk is better",
                   cache->config.directory);
}

static bool is_trusted(Cache *cache) {
    const char *doubt = cache_distrust(cache->config.directory);
    if (doubt)
        cache_warn(cache, WARNING_UNTRUSTED,
                   "the cache at %s is not used, because %s, so new results are kept in memory "
                   "only; choose a --cache-dir that is yours alone or, if you trust what this one "
                   "holds, make it so with `chown -R` and `chmod -R go-rwx`",
                   cache->config.directory, doubt);
    return !doubt;
}

/* Other servers let go of deleted files as soon as they notice. */
static bool await_other_servers(const Cache *cache) {
    for (int waited_ms = 0; sharing_is_barred(cache); waited_ms += BARRED_PAUSE_MS) {
        if (waited_ms >= BARRED_PATIENCE_MS)
            return false;
        cache_sleep_ms(BARRED_PAUSE_MS);
    }
    return true;
}

static DiskState open_best(Cache *cache) {
    snprintf(cache->path, sizeof cache->path, "%s/cache.db", cache->config.directory);
    cache->retry_at_us = cache_now_us() + REOPEN_INTERVAL_US;
    int refusal = may_write(cache) ? 0 : errno;
    sharing_enter(cache);
    if (!is_trusted(cache))
        return DISK_UNTRUSTED;
    if (refusal) {
        warn_unwritable(cache, strerror(refusal));
        return open_for_reading(cache) ? DISK_READ_ONLY : DISK_ABSENT;
    }
    trust_make_private(cache->config.directory);
    notice_network(cache);
    if (!await_other_servers(cache)) {
        cache->retry_at_us = 0;
        return DISK_LOCKED;
    }
    int result = open_or_replace(cache);
    if (result == SQLITE_OK)
        return DISK_OK;
    bool readable = open_for_reading(cache);
    if (means_locked(result)) {
        cache->retry_at_us = 0;
        return DISK_LOCKED;
    }
    warn_unwritable(cache, sqlite3_errstr(result));
    if (disk_means_full(result))
        return DISK_FULL;
    return readable ? DISK_READ_ONLY : DISK_ABSENT;
}

/* Needs the file lock, which means that every reader is idle. */
static void close_connections(Cache *cache) {
    while (cache->idle_reader_count > 0)
        store_close(cache->idle_readers[--cache->idle_reader_count]);
    /* Last, because only a connection that can write folds the log into the database. */
    store_close(cache->store);
    sharing_release_files(cache);
    cache->store = NULL;
    cache->readable = false;
    cache->log_pages = 0;
}

static bool is_replaced(const Cache *cache) {
    struct stat file;
    if (stat(cache->path, &file) != 0)
        return errno == ENOENT;
    return file.st_ino != cache->opened_file.st_ino || file.st_dev != cache->opened_file.st_dev;
}

bool disk_moved(const Cache *cache) {
    return is_replaced(cache) || (cache->store && sharing_files_changed(cache));
}

static void reopen(Cache *cache, bool damaged) {
    pthread_rwlock_wrlock(&cache->file_lock);
    /* Where another server has replaced the file already, the one there now is sound. */
    damaged = damaged && cache->store && !disk_moved(cache);
    if (damaged)
        sqlite3_db_config(store_database(cache->store), SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, NULL);
    else if (cache->store)
        space_release_log(cache); /* A log that was deleted can be read only until it is closed. */
    close_connections(cache);
    if (damaged)
        set_aside(cache);
    atomic_store(&cache->suspect, false);
    if (is_replaced(cache))
        removals_restart(cache);
    set_state(cache, open_best(cache));
    pthread_rwlock_unlock(&cache->file_lock);
}

void disk_open(Cache *cache) {
    if (cache->config.directory)
        reopen(cache, false);
}

static bool is_locked_against_readers(const Cache *cache) {
    Store *store;
    bool locked = store_open(cache->path, STORE_READ, &store) == SQLITE_OK &&
                  means_locked(store_check_version(store));
    store_close(store);
    return locked;
}

/* Reopening shuts readers out for a moment, so it waits until something has changed. */
void disk_retry(Cache *cache) {
    if (!cache->config.directory || cache_now_us() < cache->retry_at_us)
        return;
    bool promising = cache->state == DISK_LOCKED
                         ? !sharing_is_barred(cache) && !is_locked_against_readers(cache)
                         : !cache->readable || disk_moved(cache) || may_write(cache);
    if (promising)
        reopen(cache, false);
}

void disk_close(Cache *cache) {
    pthread_rwlock_wrlock(&cache->file_lock);
    close_connections(cache);
    sharing_leave(cache);
    pthread_rwlock_unlock(&cache->file_lock);
}

static void note_locked(Cache *cache) {
    int64_t now_us = cache_now_us();
    if (cache->locked_since_us == 0)
        cache->locked_since_us = now_us;
    /* Servers that share a folder hold each other up for moments, which is not worth a word. */
    if (now_us - cache->locked_since_us > LOCK_PATIENCE_US)
        cache_warn(cache, WARNING_LOCKED,
                   "another process has locked the cache database %s; "
                   "new results wait in memory until it lets go",
                   cache->path);
    set_state(cache, DISK_LOCKED);
}

void disk_note_result(Cache *cache, int result) {
    if (means_locked(result)) {
        note_locked(cache);
        return;
    }
    cache->locked_since_us = 0;
    if (result == SQLITE_OK) {
        if (cache->state == DISK_FULL)
            reserve_restore(cache);
        set_state(cache, DISK_OK);
    } else if (means_damage(result)) {
        reopen(cache, true);
    } else if (result != SQLITE_NOMEM) {
        warn_unwritable(cache, sqlite3_errstr(result));
        set_state(cache, result == SQLITE_READONLY ? DISK_READ_ONLY : DISK_FULL);
    }
}

Store *disk_borrow_reader(Cache *cache) {
    if (pthread_rwlock_tryrdlock(&cache->file_lock) != 0)
        return NULL;
    pthread_mutex_lock(&cache->lock);
    Store *reader =
        cache->idle_reader_count ? cache->idle_readers[--cache->idle_reader_count] : NULL;
    pthread_mutex_unlock(&cache->lock);
    /* The memory tier and the kernel both cache already, so a reader keeps few pages. */
    if (!reader && cache->readable && !cache_distrust(cache->config.directory) &&
        store_open(cache->path, cache->reader_access, &reader) == SQLITE_OK)
        store_execute(reader, "PRAGMA cache_size = 128; PRAGMA temp_store = MEMORY");
    if (!reader)
        pthread_rwlock_unlock(&cache->file_lock);
    return reader;
}

void disk_return_reader(Cache *cache, Store *reader, int result) {
    pthread_mutex_lock(&cache->lock);
    if (result == SQLITE_OK && cache->idle_reader_count < IDLE_READER_LIMIT) {
        cache->idle_readers[cache->idle_reader_count++] = reader;
        reader = NULL;
    }
    /* A reader that takes no locks can see a sound file in the middle of a write. */
    if (means_damage(result) && cache->reader_access == STORE_READ) {
        atomic_store(&cache->suspect, true);
        pthread_cond_signal(&cache->work);
    }
    pthread_mutex_unlock(&cache->lock);
    store_close(reader);
    pthread_rwlock_unlock(&cache->file_lock);
}
