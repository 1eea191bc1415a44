/* Finds and identifies NVIDIA's programs. */
#include "client/standin/tools.h"

#include "protocol/program.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <sys/auxv.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define MAX_LINK_HOPS 16
#define MAX_OUTPUT_BYTES (1 << 20)
#define MAX_TOOL_BYTES ((size_t)1 << 31)

bool tool_is_shim(const char *path) {
    char real[PATH_MAX];
    return program_resolve(path, real) && strcmp(path_name(real), "kiln") == 0;
}

static bool is_real(const char *path) {
    return program_exists(path) && !tool_is_shim(path);
}

bool tool_search(const char *name, char path[PATH_MAX]) {
    const char *toolkits[] = {environment_text("CUDA_HOME"), "/usr/local/cuda"};
    char found[PATH_MAX];
    bool exists = program_on_path(name, is_real, found);
    for (size_t i = 0; !exists && i < sizeof toolkits / sizeof *toolkits; i++)
        exists =
            toolkits[i] && path_format(found, "%s/bin/%s", toolkits[i], name) && is_real(found);
    return exists && program_resolve(found, path);
}

static bool read_link(const char *link, char target[PATH_MAX]) {
    ssize_t length = readlink(link, target, PATH_MAX - 1);
    target[length < 0 ? 0 : length] = '\0';
    return length > 0;
}

bool tool_wrapped(const char *name, Tool *tool) {
    char shim[PATH_MAX];
    char folder[PATH_MAX];
    char link[PATH_MAX];
    path_format(shim, "%s", (const char *)getauxval(AT_EXECFN));
    /* A user's own link to a shim is a shim too. */
    for (int hop = 0; hop < MAX_LINK_HOPS; hop++) {
        path_format(folder, "%s", shim);
        path_to_folder(folder);
        if (path_format(link, WRAPPED_FORMAT, folder, path_name(shim)) &&
            read_link(link, tool->path) && access(tool->path, X_OK) == 0)
            return path_format(tool->memo, "%s.sha256", link);
        if (!read_link(shim, link) ||
            !path_format(shim, "%s/%s", link[0] == '/' ? "" : folder, link))
            break;
    }
    tool->memo[0] = '\0';
    return tool_search(name, tool->path);
}

/* The memo is the hash, then a stamp that any change to the file would alter. */
bool tool_identity(const Tool *tool, char hex[SHA256_HEX_BYTES]) {
    const size_t hex_length = SHA256_HEX_BYTES - 1;
    struct stat status;
    if (stat(tool->path, &status) != 0)
        return false;
    char memo[256];
    char *stamp = memo + hex_length;
    snprintf(stamp, sizeof memo - hex_length, " %ju %ju %jd %jd.%ld\n", (uintmax_t)status.st_dev,
             (uintmax_t)status.st_ino, (intmax_t)status.st_size, (intmax_t)status.st_ctim.tv_sec,
             status.st_ctim.tv_nsec);
    Writer bytes = {0};
    bool known = file_read(tool->memo, sizeof memo, &bytes) && bytes.size > hex_length &&
                 span_is((Span){bytes.data + hex_length, bytes.size - hex_length}, stamp);
    if (known)
        snprintf(hex, SHA256_HEX_BYTES, "%.*s", (int)hex_length, bytes.data);
    bytes.size = 0;
    if (!known && file_read(tool->path, MAX_TOOL_BYTES, &bytes) &&
        sha256_hex((Span){bytes.data, bytes.size}, hex)) {
        known = true;
        memcpy(memo, hex, hex_length);
        file_write(tool->memo, span_of(memo));
    }
    writer_free(&bytes);
    return known;
}

bool tool_output(char *const *command, Writer *output) {
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return false;
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
    pid_t child;
    bool started = posix_spawnp(&child, command[0], &actions, NULL, command, environ) == 0;
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    bool done = started && descriptor_read(ends[0], MAX_OUTPUT_BYTES, output);
    close(ends[0]);
    int status = -1;
    while (started && waitpid(child, &status, 0) < 0 && errno == EINTR)
        continue;
    return done && status == 0;
}

void python_tools(const char *python, PythonTools *tools) {
    /* It imports neither package, which would take seconds. */
    static char script[] =
        "import sys\n"
        "sys.path = [path for path in sys.path if path]\n"
        "from importlib import metadata, util\n"
        "def folder(name):\n"
        "    return list(util.find_spec(name).submodule_search_locations)[0]\n"
        "wheel = lambda: metadata.distribution('nvidia-cuda-tileiras')\n"
        "for find in (lambda: folder('triton') + '/backends/nvidia/bin',\n"
        "             lambda: wheel().locate_file('nvidia/cu13/bin/tileiras'),\n"
        "             lambda: wheel() and folder('nvidia.cu13') + '/bin/tileiras'):\n"
        "    try:\n"
        "        print(find())\n"
        "    except Exception:\n"
        "        print()\n";
    char *const paths[] = {tools->triton_tools, tools->wheel_tileiras, tools->chosen_tileiras};
    Writer output = {0};
    bool ran =
        tool_output((char *[]){(char *)(python ? python : "python3"), "-c", script, NULL}, &output);
    writer_append(&output, "", 1);
    char *rest = ran && !output.failed ? output.data : NULL;
    for (size_t i = 0; i < sizeof paths / sizeof *paths; i++) {
        const char *line = strsep(&rest, "\n");
        path_format(paths[i], "%s", line && access(line, F_OK) == 0 ? line : "");
    }
    writer_free(&output);
}

uint32_t driver_version(void) {
    void *library = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_LOCAL);
    int (*get_version)(int *) = library ? dlsym(library, "cuDriverGetVersion") : NULL;
    int version = 0;
    return get_version && get_version(&version) == 0 && version > 0 ? (uint32_t)version : 0;
}
