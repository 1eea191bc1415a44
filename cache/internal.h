/* What the cache's files share.
 *
 * cache.c serves callers from memory and queues what must be written. writer.c is the one thread
 * that writes, and space.c keeps it within the cap. disk.c opens the database, lends connections to
 * readers and deals with failures, with the help of reserve.c when the disk is full. sharing.c and
 * removal.c keep the servers on one folder in step. */
#ifndef KILN_CACHE_INTERNAL_H
#define KILN_CACHE_INTERNAL_H

#include "cache/memory.h"
#include "cache/query.h"
#include "cache/store.h"

#include <limits.h>
#include <pthread.h>
#include <sys/stat.h>

#define IDLE_READER_LIMIT 4
#define STEP_ROW_LIMIT 256
#define REMOVALS_UNREAD (-1)

/* How often the writer looks for other servers' removals, and for deleted files. */
#define POLL_MS 100

/* X(NAME, "CacheStats.state") */
#define DISK_STATES(X)        \
    X(ABSENT, "memory-only")  \
    X(OK, "ok")               \
    X(UNTRUSTED, "untrusted") \
    X(READ_ONLY, "read-only") \
    X(LOCKED, "locked")       \
    X(FULL, "full")

typedef enum {
#define X(name, text) DISK_##name,
    DISK_STATES(X)
#undef X
} DiskState;

typedef enum {
    WARNING_UNWRITABLE,
    WARNING_UNTRUSTED,
    WARNING_LOCKED,
    WARNING_DAMAGED_ENTRY,
    WARNING_DAMAGED_FILE,
    WARNING_NETWORK,
    WARNING_TOO_NEW,
} Warning;

/* Removes entries, and returns an SQLite result code. After a failure it may be run again. */
typedef int ErrandStep(Cache *cache, void *argument);

/* Work for the writer's thread, which its caller waits for. */
typedef struct Errand {
    ErrandStep *run; /* null: just write what is queued */
    void *argument;
    int result;
    bool done;
    STAILQ_ENTRY(Errand) link;
} Errand;

struct Cache {
    CacheConfig config;
    atomic_uint warned;      /* a bit for each Warning */
    atomic_bool suspect;     /* a reader met damage, for the writer to deal with */
    atomic_llong damaged_id; /* the last damaged row, which is met by alias and again by key */

    pthread_mutex_t lock; /* guards this group; never held during I/O */
    pthread_cond_t work;
    pthread_cond_t errand_done;
    Memory memory;
    STAILQ_HEAD(, Entry) queue; /* each holds a reference */
    STAILQ_HEAD(, Errand) errands;
    size_t queue_length;
    size_t unwritten_count;
    size_t unwritten_bytes;
    bool urgent; /* the queue holds more than hits */
    bool started;
    bool closing;
    bool writable;     /* entries are worth queueing */
    uint64_t removals; /* advances when entries are removed, so a slow reader cannot revive one */
    int64_t clock_us;
    uint64_t counted[COUNTER_COUNT];   /* by this process */
    uint64_t inherited[COUNTER_COUNT]; /* by earlier ones */
    uint64_t stored_entries;
    uint64_t stored_bytes;
    uint64_t disk_bytes;
    DiskState state;
    bool network_filesystem;
    Store *idle_readers[IDLE_READER_LIMIT];
    size_t idle_reader_count;

    pthread_mutex_t removals_lock; /* taken before `lock`, and held while removals are read */
    int64_t last_removal;          /* the last that the memory tier has been cleared of */
    atomic_llong fresh_until_ms;

    /* Readers share it; the writer takes it to change this group. */
    pthread_rwlock_t file_lock;
    char path[PATH_MAX];
    bool readable;
    StoreAccess reader_access;

    /* The writer's own. */
    pthread_t thread;
    Store *store; /* null while the database cannot be written */
    struct stat opened_file;
    int folder;                             /* a descriptor, for its locks */
    off_t files_byte;                       /* the one of those that stands for the open files */
    size_t step_rows;                       /* the most that one transaction removes */
    uint64_t damaged_bytes;                 /* of a database that was set aside */
    uint64_t written_counts[COUNTER_COUNT]; /* how much of `counted` is on disk */
    int64_t retry_at_us;
    int64_t locked_since_us;
    size_t batch_limit;
    double stored_share; /* lately, a record's size over its entry's size in memory */
    int log_pages;
};

/* cache.c */

extern const char *const cache_counter_names[COUNTER_COUNT];
int64_t cache_now_us(void);
void cache_sleep_ms(int64_t duration_ms);
void cache_warn(Cache *cache, Warning warning, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Under the lock. */
void cache_queue_value(Cache *cache, Entry *entry);

/* Reads the disk without counting a hit or filling the memory tier. After a null, `failure` says
 * why an entry that may be there cannot be had, and is null if there is none. */
CacheEntry *cache_read(Cache *cache, const CacheKey *name, const char **failure);

/* disk.c: for the writer */

typedef struct {
    char text[PATH_MAX + 32];
} Path;

/* The database's path with these added. */
Path disk_path(const Cache *cache, const char *infix, const char *suffix);

/* (Re)opens the database as well as it can be opened, and sets the state. */
void disk_open(Cache *cache);
void disk_retry(Cache *cache); /* while it cannot be written */
void disk_close(Cache *cache);

/* Whether the database or its log was deleted or replaced since it was opened. */
bool disk_moved(const Cache *cache);

/* Before a commit, takes the room that its pages will need in the database. A log that could not
 * be folded in for want of that room could be neither emptied nor added to. */
int disk_reserve(Cache *cache);

void disk_discard_damaged(Cache *cache); /* the database that was set aside */
bool disk_means_full(int result);

/* Takes note of how a write went, and recovers where it can. */
void disk_note_result(Cache *cache, int result);

/* Refreshes the totals in CacheStats. `written_count` entries have just left the queue. */
void disk_measure(Cache *cache, Store *store, size_t written_count);

/* How the cap is divided between the database and its log. */
uint64_t disk_log_budget_bytes(const Cache *cache);
uint64_t disk_database_budget_bytes(const Cache *cache);

/* disk.c: for any thread */

/* Null when there is nothing to read. Hand it back with the result of its last use. */
Store *disk_borrow_reader(Cache *cache);
void disk_return_reader(Cache *cache, Store *reader, int result);

/* space.c: for the writer */

int space_begin(Cache *cache);              /* a transaction, once the log has room for it */
int space_finish(Cache *cache, int result); /* commits or rolls back */
int space_delete(Cache *cache, const StoreRow *row);

/* Evicts down to the budget, and gives every free page back to the file system. */
int space_compact(Cache *cache, uint64_t budget_bytes, uint64_t *removed);
int space_enforce_cap(Cache *cache);
void space_release_log(Cache *cache); /* gives its room back, unless a reader is in the way */

/* trust.c: for the writer, in a folder that is trusted */

/* Takes other users' rights away from the cache's files. */
void trust_make_private(const char *directory);
/* Makes an empty private file, if there is none. SQLite gives a database's logs the same mode. */
void trust_create_private(const char *path);

/* reserve.c: for the writer */

uint64_t reserve_bytes(const Cache *cache);
void reserve_restore(Cache *cache);
bool reserve_is_in_use(const Cache *cache);
/* Runs a step in the reserve's room, and gives the pages that it frees back to the file system. */
int reserve_run(Cache *cache, ErrandStep *run, void *argument);

/* sharing.c: for the writer */

void sharing_enter(Cache *cache);
void sharing_leave(Cache *cache);
bool sharing_has_others(const Cache *cache);
void sharing_note_files(Cache *cache);
void sharing_claim_files(Cache *cache); /* notes them too, once they are open for writing */
void sharing_release_files(Cache *cache);
bool sharing_files_changed(const Cache *cache); /* since they were noted */
bool sharing_is_barred(const Cache *cache);     /* another server still uses deleted files */

/* removal.c: for any thread */

/* Clears the memory tier of what the removals in the database match. `store` may be null. */
int removals_catch_up(Cache *cache, Store *store);
void removals_read(Cache *cache);    /* the same, with a borrowed reader */
void removals_refresh(Cache *cache); /* the same, unless they are fresh */
bool removals_are_fresh(const Cache *cache);
void removals_restart(Cache *cache); /* a new database numbers them afresh */

/* query.c */

const char *query_reason_for(Cache *cache, int result);
/* The next rows that match, by id. Advances filter->after_id. */
int query_select_rows(Store *store, CacheFilter *filter, StoreRow *rows, size_t capacity,
                      size_t *count);

/* writer.c */

bool writer_start(Cache *cache);
void writer_stop(Cache *cache); /* once it has saved what it can */

/* Writes what is queued, then calls `run` on the writer's thread, and returns its result. */
int writer_run(Cache *cache, ErrandStep *run, void *argument);

#endif
