/* A record's file holds a line with the format's version, the subject, a blank line and the
 * contents. Its name is a hash of the subject. */
#include "client/guard/records.h"

#include "protocol/user.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define HEADER_FORMAT "kiln self-test record 1\n%s\n"
#define MAX_RECORD_BYTES (1 << 20)
#define RECENT_SECONDS 300

static bool find_folder(RecordPlace place, char path[PATH_MAX]) {
    if (place == RECORDS_RUNTIME) {
        Address socket;
        if (user_address(&socket))
            return false;
        path_to_folder(socket.path);
        return path_format(path, "%s/self-test", socket.path);
    }
    return user_cache_path("kiln-self-test", path);
}

/* Readers compare the whole subject, so two with one hash do no harm. */
static bool find_file(RecordPlace place, const char *subject, char folder[PATH_MAX],
                      char path[PATH_MAX]) {
    return find_folder(place, folder) &&
           path_format(path, "%s/%016" PRIx64, folder, text_hash(span_of(subject)));
}

bool record_read(RecordPlace place, const char *subject, Record *record) {
    char folder[PATH_MAX];
    char path[PATH_MAX];
    struct stat status;
    *record = (Record){0};
    if (!find_file(place, subject, folder, path) || stat(path, &status) != 0)
        return false;
    Writer header = {0};
    writer_printf(&header, HEADER_FORMAT, subject);
    Writer *file = &record->file;
    bool is_read = file_read(path, MAX_RECORD_BYTES, file);
    writer_append(file, "", 1);
    if (is_read && !file->failed && !header.failed &&
        strncmp(file->data, header.data, header.size) == 0)
        record->contents = file->data + header.size;
    record->is_recent = llabs((long long)(time(NULL) - status.st_mtime)) < RECENT_SECONDS;
    writer_free(&header);
    return record->contents;
}

static bool replace_file(const char *path, Span contents) {
    char draft[PATH_MAX];
    int file = path_format(draft, "%s.XXXXXX", path) ? mkostemp(draft, O_CLOEXEC) : -1;
    if (file < 0)
        return false;
    bool is_written = descriptor_write(file, contents);
    if (close(file) == 0 && is_written && rename(draft, path) == 0)
        return true;
    unlink(draft);
    return false;
}

bool record_write(RecordPlace place, const char *subject, const Writer *contents) {
    char folder[PATH_MAX];
    char path[PATH_MAX];
    Writer text = {0};
    writer_printf(&text, HEADER_FORMAT, subject);
    writer_append(&text, contents->data, contents->size);
    bool is_written = !contents->failed && !text.failed &&
                      find_file(place, subject, folder, path) && folder_create(folder) &&
                      replace_file(path, (Span){text.data, text.size});
    writer_free(&text);
    return is_written;
}

int records_lock(void) {
    char folder[PATH_MAX];
    char path[PATH_MAX];
    if (!find_folder(RECORDS_RUNTIME, folder) || !folder_create(folder) ||
        !path_format(path, "%s/lock", folder))
        return -1;
    int lock = open(path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600);
    while (lock >= 0 && flock(lock, LOCK_EX) != 0 && errno == EINTR)
        continue;
    return lock;
}
