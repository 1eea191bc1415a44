/* Room for mending a full disk, on the writer's thread.
 *
 * Deleting rows safely takes some space for the log. So the cache keeps a file of no content, and
 * gives it up when entries must be removed from a full disk. */
#include "cache/internal.h"

#include <fcntl.h>
#include <sys/param.h>
#include <unistd.h>

#define RESERVE_LIMIT_BYTES (256u << 10)
#define FIRST_SMALL_STEP_ROWS 16

uint64_t reserve_bytes(const Cache *cache) {
    return MIN(disk_log_budget_bytes(cache), RESERVE_LIMIT_BYTES);
}

bool reserve_is_in_use(const Cache *cache) {
    return cache->step_rows < STEP_ROW_LIMIT;
}

void reserve_restore(Cache *cache) {
    if (reserve_is_in_use(cache))
        return;
    int flags = O_WRONLY | O_CREAT | O_CLOEXEC | O_NOFOLLOW;
    int file = open(disk_path(cache, ".reserve", "").text, flags, S_IRUSR | S_IWUSR);
    if (file < 0)
        return;
    struct stat status;
    if (fstat(file, &status) == 0 && (uint64_t)status.st_size > reserve_bytes(cache))
        (void)!ftruncate(file, (off_t)reserve_bytes(cache));
    posix_fallocate(file, 0, (off_t)reserve_bytes(cache));
    close(file);
}

static int run_and_free_pages(Cache *cache, ErrandStep *run, void *argument) {
    space_release_log(cache);
    int result = run(cache, argument);
    return result == SQLITE_OK ? space_compact(cache, UINT64_MAX, &(uint64_t){0}) : result;
}

int reserve_run(Cache *cache, ErrandStep *run, void *argument) {
    unlink(disk_path(cache, ".reserve", "").text);
    disk_discard_damaged(cache);
    cache->step_rows = FIRST_SMALL_STEP_ROWS;
    if (!cache->store)
        disk_open(cache);
    /* How many pages a row dirties is not known beforehand, so the steps shrink until one fits. */
    int result = SQLITE_FULL;
    for (; cache->store && disk_means_full(result) && cache->step_rows > 0; cache->step_rows /= 2)
        result = run_and_free_pages(cache, run, argument);
    cache->step_rows = STEP_ROW_LIMIT;
    if (cache->store) {
        disk_note_result(cache, result);
        disk_measure(cache, cache->store, 0);
    }
    reserve_restore(cache);
    return result;
}
