/* Starting, watching, reusing and killing kiln-assembler processes.
 *
 * The thread that needs an assembler takes a child for itself and watches it until the reply.
 * Each child leads a process group, so that whatever it started dies with it. */
#include "server/assembler/supervisor.h"

#include "server/assembler/channel.h"
#include "server/assembler/crash.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/queue.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define WATCH_INTERVAL_MS 20
#define DESCRIBE_LIMIT_MS 30000
#define READ_BYTES (256u << 10)
#define ENVIRONMENT_LIMIT 64
#define PROCESS_DEPTH_LIMIT 8

/* Each holds a context, which takes hundreds of megabytes on the device. */
#define DRIVER_PROCESS_LIMIT 2
/* Long enough for a burst of compiles to share one, since a new context is slow to make. */
#define DRIVER_IDLE_MS 10000

/* Libraries leak and fragment, so a child is replaced once it has grown this much. */
#define RETIREMENT_BYTES ((uint64_t)512 << 20)

typedef struct Child {
    pid_t process;
    int socket;
    AssemblerKind kind;
    CacheKey stamp;
    int64_t idle_since_ms;
    bool is_dying; /* killed while idle, and not yet waited for */
    char folder[PATH_MAX];
    TAILQ_ENTRY(Child) link;
} Child;

struct Supervisor {
    const AssemblerConfig *config;
    char child_program[PATH_MAX + 32];
    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t released;
    TAILQ_HEAD(ChildList, Child) idle; /* the last used first */
    uint32_t idle_count;
    uint32_t busy_count;
    uint32_t busy_driver_count;
};

bool assembly_fail(Assembly *assembly, AssemblyStatus status, const char *format, ...) {
    char *message;
    va_list arguments;
    va_start(arguments, format);
    if (vasprintf(&message, format, arguments) < 0)
        message = NULL;
    va_end(arguments);
    free(assembly->message);
    assembly->message = message;
    assembly->status = status;
    return false;
}

Supervisor *supervisor_create(const AssemblerConfig *config) {
    Supervisor *supervisor = calloc(1, sizeof *supervisor);
    if (!supervisor)
        return NULL;
    supervisor->config = config;
    char *path = supervisor->child_program;
    char *slash = readlink("/proc/self/exe", path, PATH_MAX) > 0 ? strrchr(path, '/') : NULL;
    memcpy(slash ? slash + 1 : path, CHILD_PROGRAM, sizeof CHILD_PROGRAM);
    pthread_mutex_init(&supervisor->lock, NULL);
    pthread_cond_init(&supervisor->released, NULL);
    TAILQ_INIT(&supervisor->idle);
    return supervisor;
}

/* Returns the signal that had ended it, if any had. */
static int end_child(Child *child) {
    int status = 0;
    kill(-child->process, SIGKILL);
    while (waitpid(child->process, &status, 0) < 0 && errno == EINTR)
        continue;
    close(child->socket);
    folder_remove(child->folder);
    free(child);
    return WIFSIGNALED(status) ? WTERMSIG(status) : 0;
}

void supervisor_destroy(Supervisor *supervisor) {
    if (!supervisor)
        return;
    while (!TAILQ_EMPTY(&supervisor->idle)) {
        Child *child = TAILQ_FIRST(&supervisor->idle);
        TAILQ_REMOVE(&supervisor->idle, child, link);
        end_child(child);
    }
    pthread_mutex_destroy(&supervisor->lock);
    pthread_cond_destroy(&supervisor->released);
    free(supervisor);
}

static bool make_folder(char folder[PATH_MAX]) {
    const char *parents[] = {getenv("TMPDIR"), "/tmp", "/dev/shm"};
    for (size_t i = 0; i < sizeof parents / sizeof *parents; i++) {
        if (!parents[i] || parents[i][0] != '/')
            continue;
        snprintf(folder, PATH_MAX, "%s/kiln-assembler-XXXXXX", parents[i]);
        if (mkdtemp(folder))
            return true;
    }
    return false;
}

/* The driver alone is told where its libraries are and which devices it may use. */
static void inherit_driver_variables(char **environment, size_t count) {
    static const char *const prefixes[] = {"LD_LIBRARY_PATH=", "CUDA_", "NVIDIA_"};
    for (char **variable = environ; *variable && count + 1 < ENVIRONMENT_LIMIT; variable++) {
        for (size_t i = 0; i < sizeof prefixes / sizeof *prefixes; i++) {
            if (strncmp(*variable, prefixes[i], strlen(prefixes[i])) == 0)
                environment[count++] = *variable;
        }
    }
}

static int spawn(const Supervisor *supervisor, const Toolchain *toolchain, Child *child,
                 int child_socket) {
    bool is_program = child->kind == ASSEMBLER_PTXAS || child->kind == ASSEMBLER_TILEIRAS;
    char *command[] = {(char *)supervisor->child_program, (char *)assembler_kind_name(child->kind),
                       child->folder, is_program ? (char *)toolchain->path : NULL, NULL};
    char temporary[PATH_MAX + 8];
    snprintf(temporary, sizeof temporary, "TMPDIR=%s", child->folder);
    char *environment[ENVIRONMENT_LIMIT] = {"PATH=/usr/local/bin:/usr/bin:/bin", temporary};
    if (child->kind == ASSEMBLER_DRIVER)
        inherit_driver_variables(environment, 2);
    /* The assembler chases pointers through tens of megabytes, and huge pages speed that up. */
    if (child->kind == ASSEMBLER_LIBRARY)
        environment[2] = "GLIBC_TUNABLES=glibc.malloc.hugetlb=1";

    posix_spawnattr_t attributes;
    sigset_t signals;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK |
                                              POSIX_SPAWN_SETSIGDEF);
    sigemptyset(&signals);
    posix_spawnattr_setsigmask(&attributes, &signals);
    sigfillset(&signals);
    posix_spawnattr_setsigdefault(&attributes, &signals);

    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    int error = posix_spawn_file_actions_adddup2(&actions, child_socket, STDIN_FILENO);
    for (int file = STDOUT_FILENO; error == 0 && file <= STDERR_FILENO; file++)
        error = posix_spawn_file_actions_addopen(&actions, file, "/dev/null", O_WRONLY, 0);
    if (error == 0)
        error =
            posix_spawn(&child->process, command[0], &actions, &attributes, command, environment);
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    return error;
}

static int connect_and_spawn(const Supervisor *supervisor, const Toolchain *toolchain,
                             Child *child) {
    int sockets[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets) != 0)
        return errno;
    int error = spawn(supervisor, toolchain, child, sockets[1]);
    close(sockets[1]);
    if (error != 0)
        close(sockets[0]);
    child->socket = sockets[0];
    return error;
}

static Child *start_child(const Supervisor *supervisor, const Toolchain *toolchain,
                          Assembly *failure) {
    Child *child = malloc(sizeof *child);
    if (!child || !make_folder(child->folder)) {
        assembly_fail(failure, ASSEMBLY_FAILED, "cannot make a folder for the assembler: %m");
        free(child);
        return NULL;
    }
    child->kind = toolchain->kind;
    child->is_dying = false;
    child->stamp = toolchain->stamp;
    int error = connect_and_spawn(supervisor, toolchain, child);
    if (error == 0)
        return child;
    assembly_fail(failure, ASSEMBLY_FAILED, "cannot start %s: %s", supervisor->child_program,
                  strerror(error));
    rmdir(child->folder);
    free(child);
    return NULL;
}

static int64_t now_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static bool is_cancelled(const AssemblerTask *task, Assembly *failure) {
    if (!task->cancelled || !atomic_load(task->cancelled))
        return false;
    assembly_fail(failure, ASSEMBLY_CANCELLED, "cancelled");
    return true;
}

static bool has_turn(const Supervisor *supervisor, AssemblerKind kind) {
    return supervisor->busy_count < supervisor->config->process_limit &&
           (kind != ASSEMBLER_DRIVER || supervisor->busy_driver_count < DRIVER_PROCESS_LIMIT);
}

static bool wait_for_turn(Supervisor *supervisor, const AssemblerTask *task, Assembly *failure) {
    AssemblerKind kind = task->toolchain->kind;
    pthread_mutex_lock(&supervisor->lock);
    bool cancelled = is_cancelled(task, failure);
    while (!cancelled && !has_turn(supervisor, kind)) {
        int64_t until_ms = now_ms() + WATCH_INTERVAL_MS;
        struct timespec until = {until_ms / 1000, until_ms % 1000 * 1000000};
        pthread_cond_clockwait(&supervisor->released, &supervisor->lock, CLOCK_MONOTONIC, &until);
        cancelled = is_cancelled(task, failure);
    }
    if (!cancelled) {
        supervisor->busy_count++;
        supervisor->busy_driver_count += kind == ASSEMBLER_DRIVER;
    }
    pthread_mutex_unlock(&supervisor->lock);
    return !cancelled;
}

static void end_turn(Supervisor *supervisor, AssemblerKind kind) {
    pthread_mutex_lock(&supervisor->lock);
    supervisor->busy_count--;
    supervisor->busy_driver_count -= kind == ASSEMBLER_DRIVER;
    pthread_cond_broadcast(&supervisor->released);
    pthread_mutex_unlock(&supervisor->lock);
}

static Child *take_idle_child(Supervisor *supervisor, const Toolchain *toolchain) {
    pthread_mutex_lock(&supervisor->lock);
    Child *child;
    TAILQ_FOREACH(child, &supervisor->idle, link) {
        if (child->kind == toolchain->kind && !child->is_dying &&
            cache_key_equal(&child->stamp, &toolchain->stamp))
            break;
    }
    if (child) {
        TAILQ_REMOVE(&supervisor->idle, child, link);
        supervisor->idle_count--;
    }
    pthread_mutex_unlock(&supervisor->lock);
    /* One that died while idle did not crash on this input. */
    if (child && poll(&(struct pollfd){child->socket, POLLIN}, 1, 0) != 0) {
        end_child(child);
        return NULL;
    }
    return child;
}

static void keep_child(Supervisor *supervisor, Child *child) {
    Child *surplus = NULL;
    child->idle_since_ms = now_ms();
    pthread_mutex_lock(&supervisor->lock);
    TAILQ_INSERT_HEAD(&supervisor->idle, child, link);
    if (++supervisor->idle_count > supervisor->config->process_limit + DRIVER_PROCESS_LIMIT) {
        surplus = TAILQ_LAST(&supervisor->idle, ChildList);
        TAILQ_REMOVE(&supervisor->idle, surplus, link);
        supervisor->idle_count--;
    }
    pthread_mutex_unlock(&supervisor->lock);
    if (surplus)
        end_child(surplus);
}

static bool has_died(const Child *child) {
    siginfo_t ending = {0};
    return waitid(P_PID, (id_t)child->process, &ending, WEXITED | WNOHANG | WNOWAIT) != 0 ||
           ending.si_pid != 0;
}

/* A process takes a while to give back its context, so it is killed now and collected later. */
void supervisor_tick(Supervisor *supervisor) {
    Child *dead = NULL;
    pthread_mutex_lock(&supervisor->lock);
    Child *child;
    TAILQ_FOREACH(child, &supervisor->idle, link) {
        if (child->is_dying && has_died(child)) {
            dead = child;
        } else if (child->kind == ASSEMBLER_DRIVER &&
                   now_ms() - child->idle_since_ms >= DRIVER_IDLE_MS) {
            kill(-child->process, SIGKILL);
            child->is_dying = true;
        }
    }
    if (dead) {
        TAILQ_REMOVE(&supervisor->idle, dead, link);
        supervisor->idle_count--;
    }
    pthread_mutex_unlock(&supervisor->lock);
    if (dead)
        end_child(dead);
}

static void read_short_file(const char *path, char *text, size_t capacity) {
    int file = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t size = file < 0 ? 0 : read(file, text, capacity - 1);
    text[size > 0 ? size : 0] = '\0';
    if (file >= 0)
        close(file);
}

/* What a process and its descendants hold that no file backs. A limit on address space would not
 * do: the driver reserves terabytes, and each assembler reports its failure in its own way. */
static uint64_t private_bytes(long process, int depth) {
    char path[64];
    char text[512];
    char *cursor = text;
    snprintf(path, sizeof path, "/proc/%ld/statm", process);
    read_short_file(path, text, sizeof text);
    (void)strtoull(cursor, &cursor, 10);
    uint64_t resident_pages = strtoull(cursor, &cursor, 10);
    uint64_t shared_pages = strtoull(cursor, &cursor, 10);
    uint64_t bytes = (resident_pages - shared_pages) * (uint64_t)getpagesize();

    snprintf(path, sizeof path, "/proc/%ld/task/%ld/children", process, process);
    read_short_file(path, text, sizeof text);
    cursor = text;
    for (long next = strtol(cursor, &cursor, 10); next > 0 && depth < PROCESS_DEPTH_LIMIT;
         next = strtol(cursor, &cursor, 10))
        bytes += private_bytes(next, depth + 1);
    return bytes;
}

static bool within_limits(const Supervisor *supervisor, const Child *child,
                          const AssemblerTask *task, int64_t elapsed_ms, Assembly *failure) {
    const AssemblerConfig *config = supervisor->config;
    uint32_t limit_ms = config->time_limit_ms;
    if (strcmp(task->name, "describe") == 0 && limit_ms > DESCRIBE_LIMIT_MS)
        limit_ms = DESCRIBE_LIMIT_MS;
    if (elapsed_ms >= limit_ms)
        return assembly_fail(failure, ASSEMBLY_TIMED_OUT,
                             "the assembler (%s) was stopped at its time limit of %g s; "
                             "make the kernel smaller, or raise kilnd's --assembler-timeout",
                             assembler_kind_name(child->kind), limit_ms / 1000.0);
    if (private_bytes(child->process, 0) > config->memory_limit_bytes)
        return assembly_fail(failure, ASSEMBLY_OUT_OF_MEMORY,
                             "the assembler (%s) was stopped at its memory limit of %llu MiB; "
                             "make the kernel smaller, or raise kilnd's --assembler-memory",
                             assembler_kind_name(child->kind),
                             (unsigned long long)config->memory_limit_bytes >> 20);
    return !is_cancelled(task, failure);
}

static bool send_some(int socket, Span *unsent) {
    ssize_t size = send(socket, unsent->data, unsent->size, MSG_DONTWAIT | MSG_NOSIGNAL);
    if (size > 0)
        *unsent = (Span){unsent->data + size, unsent->size - (size_t)size};
    return size > 0 || errno == EAGAIN || errno == EINTR;
}

static bool receive_some(int socket, Writer *frame) {
    char *room = writer_reserve(frame, READ_BYTES);
    ssize_t size = room ? recv(socket, room, READ_BYTES, MSG_DONTWAIT) : 0;
    frame->size += size > 0 ? (size_t)size : 0;
    return size > 0 || (size < 0 && (errno == EAGAIN || errno == EINTR));
}

bool assembly_out_of_memory(Assembly *failure) {
    return assembly_fail(failure, ASSEMBLY_FAILED, "the server is out of memory");
}

static bool exchange(const Supervisor *supervisor, const Child *child, const AssemblerTask *task,
                     Span unsent, Writer *frame, Assembly *failure) {
    int64_t start_ms = now_ms();
    int64_t checked_ms = start_ms;
    FrameScanner scanner = {0};
    FrameStatus status = FRAME_INCOMPLETE;
    bool connected = true;
    while (connected && status == FRAME_INCOMPLETE) {
        if (now_ms() - checked_ms >= WATCH_INTERVAL_MS) {
            checked_ms = now_ms();
            if (!within_limits(supervisor, child, task, checked_ms - start_ms, failure))
                return false;
        }
        struct pollfd ready = {child->socket, unsent.size > 0 ? POLLOUT : POLLIN};
        if (poll(&ready, 1, WATCH_INTERVAL_MS) <= 0)
            continue;
        connected = unsent.size > 0 ? send_some(child->socket, &unsent)
                                    : receive_some(child->socket, frame);
        if (frame->size > 0)
            status = frame_scan(&scanner, frame->data, frame->size, CHILD_REPLY_LIMIT_BYTES);
    }
    if (frame->failed)
        return assembly_out_of_memory(failure);
    return status == FRAME_COMPLETE || assembly_fail(failure, ASSEMBLY_CRASHED, "no reply");
}

static Span bytes_or_empty(const msgpack_object *map, const char *key) {
    Span bytes = field_bytes(map, key);
    return bytes.data ? bytes : span_of("");
}

static bool unpack_reply(AssemblerReply *reply, Assembly *failure) {
    reply->zone = msgpack_zone_new(4096);
    if (!reply->zone ||
        !value_unpack(reply->frame.data, reply->frame.size, reply->zone, &reply->map))
        return assembly_out_of_memory(failure);
    Span reason = field_bytes(&reply->map, "failure");
    if (reason.data)
        return assembly_fail(failure, ASSEMBLY_UNAVAILABLE, "%.*s", (int)reason.size, reason.data);
    int signal = (int)field_uint(&reply->map, "signal", 0);
    if (signal != 0)
        return assembly_fail(failure, ASSEMBLY_CRASHED, "%s", strsignal(signal));
    reply->status = (uint32_t)field_uint(&reply->map, "status", 0);
    reply->output = bytes_or_empty(&reply->map, "output");
    reply->standard_output = bytes_or_empty(&reply->map, "stdout");
    reply->standard_error = bytes_or_empty(&reply->map, "stderr");
    return true;
}

void assembler_reply_free(AssemblerReply *reply) {
    writer_free(&reply->frame);
    if (reply->zone)
        msgpack_zone_free(reply->zone);
    *reply = (AssemblerReply){0};
}

static bool attempt(Supervisor *supervisor, const AssemblerTask *task, Span request, bool fresh,
                    AssemblerReply *reply, Assembly *failure) {
    assembler_reply_free(reply);
    Child *child = fresh ? NULL : take_idle_child(supervisor, task->toolchain);
    if (!child)
        child = start_child(supervisor, task->toolchain, failure);
    if (!child)
        return false;
    bool replied = exchange(supervisor, child, task, request, &reply->frame, failure);
    bool done = replied && unpack_reply(reply, failure);
    uint64_t half_limit_bytes = supervisor->config->memory_limit_bytes / 2;
    uint64_t held_bytes = done ? private_bytes(child->process, PROCESS_DEPTH_LIMIT) : 0;
    if (done && held_bytes < RETIREMENT_BYTES && held_bytes < half_limit_bytes) {
        keep_child(supervisor, child);
        return true;
    }
    int signal = end_child(child);
    if (!replied && failure->status == ASSEMBLY_CRASHED && signal != 0)
        assembly_fail(failure, ASSEMBLY_CRASHED, "%s", strsignal(signal));
    return done;
}

static void report_crash(const Supervisor *supervisor, const AssemblerTask *task,
                         Assembly *failure) {
    const AssemblerConfig *config = supervisor->config;
    char bundle[PATH_MAX];
    bool kept =
        strcmp(task->name, "assemble") == 0 &&
        crash_bundle_write(config->state_directory, supervisor->child_program, task, bundle);
    assembly_fail(failure, ASSEMBLY_CRASHED,
                  "the assembler (%s) crashed twice (%s); try another assembler%s%s%s",
                  assembler_kind_name(task->toolchain->kind),
                  failure->message ? failure->message : "no reply",
                  kept ? ". To see it again, run on the server: " : "", kept ? bundle : "",
                  kept ? "/replay" : "");
    if (config->warn && failure->message)
        config->warn(config->warn_context, failure->message);
}

static void pack_request(const AssemblerTask *task, Writer *request) {
    put_map(request, NULL);
    put_text(request, "task", task->name);
    put_text(request, "identity", task->toolchain->identity);
    put_bytes(request, "source", task->source.data, task->source.size);
    put_array(request, "arguments");
    for (size_t i = 0; i < task->argument_count; i++)
        put_bytes(request, NULL, task->arguments[i], strlen(task->arguments[i]));
    put_end(request);
    put_end(request);
}

bool supervisor_run(Supervisor *supervisor, const AssemblerTask *task, AssemblerReply *reply,
                    Assembly *failure) {
    *reply = (AssemblerReply){0};
    Writer packed = {0};
    pack_request(task, &packed);
    Span request = {packed.data, packed.size};
    bool done =
        packed.failed ? assembly_out_of_memory(failure) : wait_for_turn(supervisor, task, failure);
    if (done) {
        done = attempt(supervisor, task, request, false, reply, failure);
        if (!done && failure->status == ASSEMBLY_CRASHED)
            done = attempt(supervisor, task, request, true, reply, failure);
        end_turn(supervisor, task->toolchain->kind);
    }
    if (done)
        assembly_forgive(failure);
    else if (failure->status == ASSEMBLY_CRASHED)
        report_crash(supervisor, task, failure);
    writer_free(&packed);
    return done;
}

void assembly_forgive(Assembly *assembly) {
    free(assembly->message);
    assembly->message = NULL;
    assembly->status = ASSEMBLY_OK;
}
