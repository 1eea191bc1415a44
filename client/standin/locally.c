/* Runs the real program here, where no server will. */
#include "client/standin/standin.h"

#include "client/cli/cli.h"
#include "protocol/cubin.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

int locally_exec(const Tool *tool, char **argv) {
    argv[0] = (char *)tool->path;
    execv(tool->path, argv);
    return cli_error(EXIT_OTHER, "cannot run %s: %s", tool->path, strerror(errno));
}

/* Some flags make no output, or one that is no 64-bit cubin. Those are not ours to judge. */
static bool is_cut_short(const char *path) {
    struct stat status;
    Writer contents = {0};
    bool is_read = stat(path, &status) == 0 && S_ISREG(status.st_mode) &&
                   file_read(path, PROTOCOL_MAX_REPLY_BYTES, &contents);
    bool is_cut = is_read && cubin_is_cut_short((Span){contents.data, contents.size});
    writer_free(&contents);
    return is_cut;
}

int locally_assemble(const Tool *tool, char **argv, const char *output) {
    /* A caller that ignores this signal would leave us nothing to wait for. */
    signal(SIGCHLD, SIG_DFL);
    pid_t child = fork();
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        _exit(locally_exec(tool, argv));
    }
    int status = 0;
    if (child < 0 || TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) < 0)
        return cli_error(EXIT_OTHER, "cannot run %s: %s", tool->path, strerror(errno));
    /* Callers tell a crash from a refusal by how the process ended. */
    if (WIFSIGNALED(status)) {
        signal(WTERMSIG(status), SIG_DFL);
        raise(WTERMSIG(status));
        return EXIT_OTHER;
    }
    if (WEXITSTATUS(status) != 0 || !is_cut_short(output))
        return WEXITSTATUS(status);
    /* Left there, it would pass for up to date with the next `make`. */
    char file[PATH_MAX];
    if (realpath(output, file))
        unlink(file);
    return cli_error(EXIT_OTHER, "%s reported success, but %s is cut short: is its disk full?",
                     tool->path, output);
}
