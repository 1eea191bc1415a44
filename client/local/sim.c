/* Hands a launch to ptxsim: writes the PTX and the arrays into a folder, and reads them back. */
#include "client/local/sim.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client/lib/system.h"
#include "client/local/compiled.h"
#include "client/local/local.h"
#include "client/local/npy.h"
#include "compiler/compilation.h"
#include "protocol/host_map.h"

#define DEFAULT_ARCH "sm_80"
#define PTX_FILE "kernel.ptx"
#define ERROR_FILE "errors"
#define COUNTS_FILE "counts.json"
#define WORKSPACE_FILE "the-workspace.npy"
#define MAX_ERROR_BYTES 65536
#define ARRAY_ALIGNMENT 256
#define FILE_LETTERS "0123456789_abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ[]."

typedef struct {
    Job *job;
    Launch launch;
    Function declared; /* the launch's kernel as it was before lowering */
    const char *folder;
    const char **files; /* by argument; null for a scalar */
    LIST(const char *) words;
    SimOutcome *outcome;
} SimRun;

static _Noreturn void fail_to(const SimRun *run, const char *action) {
    job_fail(run->job, COMPILE_INTERNAL, 0, "cannot %s: %s", action, strerror(errno));
}

static const char *in_folder(const SimRun *run, const char *name) {
    return job_format(run->job, "%s/%s", run->folder, name);
}

/* The simulator's messages name files, so each is called after its array where it can be. */
static const char *file_for(const SimRun *run, uint32_t index) {
    const ArrayView *view = run->launch.arguments[index].view;
    const char *name = view ? view->name : NULL;
    if (!view && index < run->declared.body.argument_count)
        name = run->declared.signature.parameters[index].name;
    if (name && *name && strlen(name) < 100 && !name[strspn(name, FILE_LETTERS)])
        return job_format(run->job, "%s.npy", name);
    return job_format(run->job, "argument-%u.npy", index);
}

static void write_arrays(SimRun *run) {
    const LaunchArgument *arguments = run->launch.arguments;
    for (uint32_t index = 0; index < launch_argument_count(&run->launch); index++) {
        if (!arguments[index].data)
            continue;
        uint32_t first = first_alias(arguments, index);
        run->files[index] = first < index ? run->files[first] : file_for(run, index);
        if (first == index && !npy_write_raw(in_folder(run, run->files[index]),
                                             arguments[index].data, arguments[index].size_bytes))
            fail_to(run, "write an array for the simulator");
    }
}

static void read_arrays(const SimRun *run) {
    const LaunchArgument *arguments = run->launch.arguments;
    for (uint32_t index = 0; index < launch_argument_count(&run->launch); index++) {
        if (!arguments[index].data || first_alias(arguments, index) != index)
            continue;
        Npy array;
        bool is_whole = !npy_open(in_folder(run, run->files[index]), &array) &&
                        array.size_bytes == arguments[index].size_bytes;
        if (is_whole)
            memcpy(arguments[index].data, array.elements, array.size_bytes);
        npy_close(&array);
        if (!is_whole)
            job_fail(run->job, COMPILE_INTERNAL, 0, "ptxsim spoilt %s", run->files[index]);
    }
}

static void read_counts(const SimRun *run) {
    Writer counts = {0};
    if (!file_read(in_folder(run, COUNTS_FILE), PROTOCOL_MAX_REPLY_BYTES, &counts))
        fail_to(run, "read the simulator's counts");
    text_append(run->job, &run->outcome->counts, counts.data, counts.size);
    writer_free(&counts);
}

static void add_word(SimRun *run, const char *word) {
    LIST_PUSH(run->job, run->words, word);
}

static const char *pointer_word(const SimRun *run, uint32_t index, size_t further_bytes) {
    return job_format(run->job, "%s+%zu", run->files[index],
                      run->launch.arguments[index].offset_bytes + further_bytes);
}

static const char *scalar_word(Job *job, const char *type, uint64_t bits) {
    union {
        uint64_t bits;
        float f32;
        double f64;
    } value = {bits};
    if (strcmp(type, "f32") == 0)
        return job_format(job, "%a", value.f32);
    if (strcmp(type, "f64") == 0)
        return job_format(job, "%a", value.f64);
    return job_format(job, "0x%" PRIx64, bits);
}

static void add_workspace(SimRun *run, size_t size_bytes) {
    void *zeros = job_allocate(run->job, size_bytes, 1);
    if (!npy_write_raw(in_folder(run, WORKSPACE_FILE), zeros, size_bytes))
        fail_to(run, "write the workspace");
    add_word(run, WORKSPACE_FILE);
}

/* As ptxsim takes it. The values are by parameter, and `words` too. */
static const char *map_word(Job *job, const HostMap *map, void *const *values, const char **words) {
    MappedArray array;
    if (!host_map_resolve(map, values, &array))
        return "0";
    if (!mapped_array_is_aligned(&array))
        job_fail(job, COMPILE_INVALID_INPUT, 0,
                 "%s, or one of its strides, is not aligned to 16 bytes as the kernel promises; "
                 "--on interp can say which",
                 words[map->address]);
    Text word = {0};
    text_format(job, &word, "map=%s,type=u%u,swizzle=%u", words[map->address],
                8 * map->element_bytes, map->swizzle_bytes);
    for (uint32_t axis = 0; axis < map->rank; axis++)
        text_format(job, &word, "%s%" PRIu64, axis ? ":" : ",size=", array.extents[axis]);
    for (uint32_t axis = 0; axis + 1 < map->rank; axis++)
        text_format(job, &word, "%s%" PRIu64, axis ? ":" : ",stride=", array.strides_bytes[axis]);
    for (uint32_t axis = 0; axis < map->rank; axis++)
        text_format(job, &word, "%s%u", axis ? ":" : ",box=", map->box[axis]);
    return word.data;
}

static void add_parameters(SimRun *run, const KernelInfo *kernel) {
    Job *job = run->job;
    uint32_t first_word = run->words.count;
    void **values = JOB_ARRAY(job, void *, kernel->parameter_count);
    uint32_t place = 0;
    for (uint32_t index = 0; index < run->declared.body.argument_count; index++) {
        const LaunchArgument *argument = &run->launch.arguments[index];
        add_word(run, argument->data
                          ? pointer_word(run, index, 0)
                          : scalar_word(job, kernel->parameters[place].type, argument->bits));
        /* Only ptxsim knows an array's address. This one is as aligned, and is not null either. */
        uint64_t bits = argument->data ? ARRAY_ALIGNMENT + argument->offset_bytes : argument->bits;
        values[place++] = job_copy(job, &bits, 1, sizeof bits);
        Type type = run->declared.signature.parameters[index].type;
        if (type->kind != KIND_BUFFER)
            continue;
        uint64_t length = argument_length(argument, type_bytes(type));
        add_word(run, scalar_word(job, kernel->parameters[place].type, length));
        values[place++] = job_copy(job, &length, 1, sizeof length);
    }
    for (; place < kernel->parameter_count; place++) {
        const KernelParameter *parameter = &kernel->parameters[place];
        if (parameter->host_map)
            add_word(run,
                     map_word(job, parameter->host_map, values, run->words.items + first_word));
        else
            add_workspace(run, parameter->workspace_bytes);
    }
}

static void add_options(SimRun *run, const Compiled *compiled) {
    Job *job = run->job;
    const Launch *launch = &run->launch;
    const uint32_t *grid = compiled->grid;
    add_word(run, job_format(job, "--kernel=%s", compiled->kernel->name));
    add_word(run, job_format(job, "--grid=%u,%u,%u", grid[0], grid[1], grid[2]));
    add_word(run, job_format(job, "--shared=%u", compiled->kernel->dynamic_shared_bytes));
    add_word(run, job_format(job, "--max-steps=%" PRIu64, launch->step_budget));
    add_word(run, "--allow-same-stores");
    add_word(run, "--out=.");
    if (run->outcome->wants_counts)
        add_word(run, "--counts=" COUNTS_FILE);
    for (uint32_t index = run->declared.body.argument_count; index < launch_argument_count(launch);
         index++) {
        const LaunchArgument *array = &launch->arguments[index];
        add_word(run, job_format(job, "--pointer=%s=%s",
                                 pointer_word(run, array->list, array->list_offset_bytes),
                                 pointer_word(run, index, 0)));
    }
}

/* Returns the status that waitpid gives. What the kernel prints goes straight to stdout. */
static int run_simulator(const SimRun *run) {
    fflush(stdout);
    pid_t child = fork();
    if (child < 0)
        fail_to(run, "start ptxsim");
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        if (chdir(run->folder) == 0 && dup2(creat(ERROR_FILE, 0600), STDERR_FILENO) >= 0)
            execv(run->words.items[0], (char *const *)run->words.items);
        _exit(EXIT_OTHER);
    }
    int status = 0;
    while (waitpid(child, &status, 0) < 0 && errno == EINTR)
        continue;
    return status;
}

/* Cuts ", from FILE:LINE" out of a message that ends with that and a bracket. */
static Location take_source_place(Job *job, char *message) {
    char *from = strstr(message, ", from ");
    char *colon = from ? strrchr(from, ':') : NULL;
    if (!colon)
        return 0;
    const char *file = from + strlen(", from ");
    Place place = {job_string(job, file, (size_t)(colon - file))};
    place.line = (uint32_t)strtoul(colon + 1, NULL, 10);
    memcpy(from, ")", sizeof ")");
    return job_add_place(job, place);
}

/* Adds the element that a message such as "... at offset 64 of global 'x.npy' ..." is about. */
static const char *add_element(const SimRun *run, const char *message) {
    const char *at = strstr(message, " at offset ");
    if (!at)
        return message;
    char *rest;
    int64_t offset = strtoll(at + strlen(" at offset "), &rest, 10);
    for (uint32_t index = 0; index < launch_argument_count(&run->launch); index++) {
        const LaunchArgument *argument = &run->launch.arguments[index];
        if (!argument->view)
            continue;
        const char *place = job_format(run->job, " of global '%s'", run->files[index]);
        if (strncmp(rest, place, strlen(place)) != 0)
            continue;
        ArrayElement *element = &run->launch.fault->element;
        *element = launch_element_at(&run->launch, argument->data, offset, NO_PARAMETER);
        return job_format(run->job, "%s: that is %s", message,
                          array_element_describe(run->job, element));
    }
    return message;
}

static _Noreturn void fail_as_simulator_did(const SimRun *run, int status) {
    Job *job = run->job;
    Writer errors = {0};
    file_read(in_folder(run, ERROR_FILE), MAX_ERROR_BYTES, &errors);
    size_t size = errors.size - (errors.size && errors.data[errors.size - 1] == '\n');
    char *message = job_string(job, size ? errors.data : "", size);
    writer_free(&errors);
    if (!WIFEXITED(status) || WEXITSTATUS(status) != EXIT_INPUT)
        job_fail(job, COMPILE_INTERNAL, 0, "ptxsim failed (%s): %s",
                 WIFEXITED(status) ? "not the kernel's fault" : strsignal(WTERMSIG(status)),
                 message);
    char *cause = strstr(message, ": error: ");
    if (cause)
        message = cause + strlen(": error: ");
    Location location = take_source_place(job, message);
    job_fail(job, COMPILE_INVALID_INPUT, location, "%s", add_element(run, message));
}

static void simulate(SimRun *run, const Compiled *compiled) {
    char program[PATH_MAX];
    if (!program_of_kiln("ptxsim", program))
        job_fail(run->job, COMPILE_INTERNAL, 0,
                 "ptxsim is neither beside this program nor on PATH");
    if (!file_write(in_folder(run, PTX_FILE), (Span){compiled->ptx, strlen(compiled->ptx)}))
        fail_to(run, "write the PTX");
    write_arrays(run);
    add_word(run, program);
    add_word(run, PTX_FILE);
    add_options(run, compiled);
    add_word(run, "--");
    add_parameters(run, compiled->kernel);
    add_word(run, NULL);
    int status = run_simulator(run);
    if (status)
        fail_as_simulator_did(run, status);
    read_arrays(run);
    if (run->outcome->wants_counts)
        read_counts(run);
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk) {
    (void)status;
    (void)kind;
    (void)walk;
    return remove(path);
}

/* The folder goes whether or not the job fails. */
static void simulate_in_folder(SimRun *run, const Compiled *compiled) {
    Job *job = run->job;
    const char *parent = environment_text("TMPDIR");
    run->folder = mkdtemp(job_format(job, "%s/kiln-sim-XXXXXX", parent ? parent : "/tmp"));
    if (!run->folder)
        fail_to(run, "make a temporary folder");
    jmp_buf outer;
    memcpy(outer, job->escape, sizeof outer);
    volatile bool is_done = false;
    if (!setjmp(job->escape)) {
        simulate(run, compiled);
        is_done = true;
    }
    memcpy(job->escape, outer, sizeof outer);
    nftw(run->folder, remove_entry, 2, FTW_DEPTH | FTW_PHYS);
    if (!is_done)
        longjmp(job->escape, 1);
}

const char *sim_target(const char *arch) {
    TargetName parts;
    if (!arch)
        return DEFAULT_ARCH;
    const Target *own =
        target_parse(arch, &parts) && !parts.suffix ? target_of_chip(parts.sm) : NULL;
    return own ? own->name : arch;
}

void sim_run(Compilation *compilation, const Launch *launch, SimOutcome *outcome) {
    Job *job = &compilation->job;
    SimRun run = {.job = job, .launch = *launch, .declared = *launch->kernel, .outcome = outcome};
    run.declared.signature.parameters =
        job_copy(job, run.declared.signature.parameters, run.declared.body.argument_count,
                 sizeof(Parameter));
    run.launch.kernel = &run.declared;
    run.files = JOB_ARRAY(job, const char *, launch_argument_count(launch));
    job->options.line_info = true;
    Compiled compiled = compile_launch(compilation, launch);
    outcome->has_started = true;
    memcpy(outcome->grid, compiled.grid, sizeof outcome->grid);
    simulate_in_folder(&run, &compiled);
}
