/* Replaces output files atomically. */
#include "client/lib/output.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#define MAX_LINKS 40

/* Names such as /dev/stdout lead here, and stand for a descriptor that someone holds. */
static bool names_a_descriptor(const char *path) {
    return strncmp(path, "/proc/", 6) == 0 || strncmp(path, "/dev/fd/", 8) == 0;
}

/* Unlike realpath, it also follows a link to a file that does not exist yet. */
static bool follow_links(char path[PATH_MAX]) {
    for (int count = 0; count < MAX_LINKS; count++) {
        char target[PATH_MAX];
        ssize_t length = names_a_descriptor(path) ? -1 : readlink(path, target, sizeof target - 1);
        if (length < 0)
            return true;
        target[length] = '\0';
        char folder[PATH_MAX];
        path_format(folder, "%s", path);
        path_to_folder(folder);
        if (!(*target == '/' ? path_format(path, "%s", target)
                             : path_format(path, "%s/%s", folder, target)))
            return false;
    }
    errno = ELOOP;
    return false;
}

static bool open_in_place(Output *output) {
    output->temporary[0] = '\0';
    int flags = O_WRONLY | O_CLOEXEC | (output->was_empty ? 0 : O_TRUNC);
    output->descriptor = open(output->path, flags);
    return output->descriptor >= 0;
}

static bool open_temporary(Output *output) {
    char folder[PATH_MAX];
    path_format(folder, "%s", output->path);
    path_to_folder(folder);
    do {
        if (!path_format(output->temporary, "%s/.kiln-%d-%llx.part", folder, (int)getpid(),
                         (unsigned long long)clock_us()))
            return false;
        output->descriptor = open(output->temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    } while (output->descriptor < 0 && errno == EEXIST);
    return output->descriptor >= 0;
}

bool output_open(Output *output, const char *path) {
    output->was_empty = false;
    if (!path_format(output->path, "%s", path) || !follow_links(output->path))
        return false;
    struct stat earlier;
    if (stat(output->path, &earlier) != 0)
        return errno == ENOENT && open_temporary(output);
    /* An empty file has nothing to lose, and whoever made it may read it through a descriptor. */
    output->was_empty = S_ISREG(earlier.st_mode) && earlier.st_size == 0;
    if (!S_ISREG(earlier.st_mode) || output->was_empty || names_a_descriptor(output->path))
        return open_in_place(output);
    if (access(output->path, W_OK) != 0 || !open_temporary(output))
        return false;
    fchmod(output->descriptor, earlier.st_mode & 0777);
    return true;
}

/* Renaming over a file makes ext4 start writing to disk at once, which costs more than a whole
 * cache hit. Exchanging the two names does not. */
static bool put_in_place(const Output *output) {
    if (renameat2(AT_FDCWD, output->temporary, AT_FDCWD, output->path, RENAME_EXCHANGE) != 0)
        return rename(output->temporary, output->path) == 0;
    unlink(output->temporary);
    return true;
}

bool output_close(Output *output, bool is_whole) {
    int reason = errno;
    bool is_closed = close(output->descriptor) == 0;
    if (is_whole && is_closed && (!output->temporary[0] || put_in_place(output)))
        return true;
    reason = is_whole ? errno : reason;
    if (output->temporary[0])
        unlink(output->temporary);
    else if (output->was_empty)
        (void)!truncate(output->path, 0);
    errno = reason;
    return false;
}

bool file_write(const char *path, Span contents) {
    Output output;
    return output_open(&output, path) &&
           output_close(&output, descriptor_write(output.descriptor, contents));
}
