/* `kiln run`: reads the command line, and runs one kernel on the arrays that it names. */
#include <getopt.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/local/described.h"
#include "client/local/gpu.h"
#include "client/local/launch_request.h"
#include "client/local/local.h"
#include "client/local/sim.h"
#include "compiler/compilation.h"
#include "compiler/formats/bytecode/bytecode.h"
#include "protocol/ptx_text.h"

static const char usage[] =
    "usage: kiln run FILE --on interp|sim|gpu [--kernel NAME] [--grid X[,Y[,Z]]] --out DIR\n"
    "                -- ARG...\n"
    "\n"
    "Runs one kernel. Each ARG is a number, or a .npy file for a pointer or buffer; "
    "FILE.npy+BYTES\n"
    "points into the array. Afterwards each array is written to DIR under its own file name.\n"
    "\n"
    "  --on interp|sim|gpu  the reference interpreter, the PTX simulator, or the first GPU\n"
    "  --kernel NAME        which kernel, where the file has several\n"
    "  --grid X[,Y[,Z]]     the number of blocks; worked out for an expr kernel unless given\n"
    "  --out DIR            created if need be\n"
    "\n"
    "On the simulator or the GPU:\n"
    "  --workspace          compile with a workspace, and supply it\n"
    "  --precise-math       round f32 math functions correctly\n"
    "\n"
    "On the simulator:\n"
    "  --arch TARGET        the chip to compile for (default sm_80)\n"
    "  --steps N            the most warp instructions (default 500000000)\n"
    "\n"
    "On the interpreter:\n"
    "  --steps N            the most steps without a block finishing (default 100000000)\n"
    "  --allow-races        do not look for data races\n"
    "  --allow-undefined    use undefined values as they stand, mostly zeros\n"
    "  --allow-in-place     only warn of an element-by-element update that no token orders\n"
    "\n" TRITON_USAGE;

typedef struct {
    const char *path;
    const char *on;
    const char *out;
    const char *arch;
    const char *error_path; /* for programs: see described.h */
    bool wants_help;
    bool has_started; /* the kernel has, so an error is its fault */
    CompileOptions options;
    LaunchRequest run;
    SimOutcome sim;
    Gpu gpu;
} Request;

static int take_option(Request *request, int code, const char *word) {
    switch (code) {
    case 1:
        if (request->path)
            return local_error(EXIT_USAGE, "'%s' is a second file; arguments go after --", optarg);
        request->path = optarg;
        break;
    case 'n':
        request->on = optarg;
        break;
    case 'k':
        request->run.kernel = optarg;
        break;
    case 'o':
        request->out = optarg;
        break;
    case 'g':
        return parse_grid(optarg, request->run.launch.grid);
    case 's':
        return parse_steps(optarg, &request->run.launch.step_budget);
    case 'r':
        request->run.launch.allow_races = true;
        break;
    case 'u':
        request->run.launch.allow_undefined = true;
        break;
    case 'w':
        request->options.workspace = true;
        break;
    case 'p':
        request->options.precise_math = true;
        break;
    case 'i':
        request->run.launch.allow_in_place = true;
        break;
    case 'a':
        request->arch = optarg;
        break;
    case 'A':
        request->run.arguments_path = optarg;
        break;
    case 'E':
        request->error_path = optarg;
        break;
    case 'h':
        request->wants_help = true;
        break;
    case OPTION_NUM_WARPS ... OPTION_NO_ROUNDING_FLAG:
        return parse_triton_option(code, optarg, &request->options.triton);
    case ':':
        return local_error(EXIT_USAGE, "%s needs a value", word);
    default:
        return local_error(EXIT_USAGE, "unknown option '%s'; see kiln run --help", word);
    }
    return EXIT_DONE;
}

static bool is_on(const Request *request, const char *engine) {
    return strcmp(request->on, engine) == 0;
}

static int parse_request(int argc, char **argv, Request *request) {
    static const struct option options[] = {
        {"on", required_argument, NULL, 'n'},
        {"kernel", required_argument, NULL, 'k'},
        {"grid", required_argument, NULL, 'g'},
        {"out", required_argument, NULL, 'o'},
        {"steps", required_argument, NULL, 's'},
        {"allow-races", no_argument, NULL, 'r'},
        {"help", no_argument, NULL, 'h'},
        {"allow-undefined", no_argument, NULL, 'u'},
        {"workspace", no_argument, NULL, 'w'},
        {"precise-math", no_argument, NULL, 'p'},
        {"allow-in-place", no_argument, NULL, 'i'},
        {"arch", required_argument, NULL, 'a'},
        {"arguments", required_argument, NULL, 'A'},
        {"error", required_argument, NULL, 'E'},
        TRITON_FLAGS,
        {0},
    };
    for (int code; (code = getopt_long(argc, argv, "-:h", options, NULL)) != -1;) {
        int status = take_option(request, code, argv[optind - 1]);
        if (status != EXIT_DONE || request->wants_help)
            return status;
    }
    request->run.words = argv + optind;
    request->run.word_count = (uint32_t)(argc - optind);
    if (!request->path || !request->on || !request->out || !*request->out)
        return local_error(EXIT_USAGE, "run needs a file, --on and --out; see kiln run --help");
    if (!is_on(request, "interp") && !is_on(request, "sim") && !is_on(request, "gpu"))
        return local_error(EXIT_USAGE, "--on takes interp, sim or gpu, not '%s'", request->on);
    if (request->arch && !is_on(request, "sim"))
        return local_error(EXIT_USAGE, "--arch is only for --on sim");
    return EXIT_DONE;
}

static void print_to_stdout(void *is_terminal, const char *text, size_t size) {
    if (*(const bool *)is_terminal)
        local_write_escaped(stdout, text, size);
    else
        fwrite(text, 1, size, stdout);
}

static void print_warnings(const Text *log) {
    for (size_t start = 0; start < log->size;) {
        size_t size = strcspn(log->data + start, "\n");
        local_error(EXIT_DONE, "warning: %.*s", (int)size, log->data + start);
        start += size + 1;
    }
}

static int report(const Compilation *compilation, const Request *request) {
    if (!request->error_path)
        return local_report(compilation);
    bool has_started = request->has_started || request->sim.has_started;
    return described_write_error(&compilation->job, has_started ? &request->run.fault : NULL,
                                 request->error_path);
}

static void run_on_interpreter(Compilation *compilation, Request *request) {
    Launch launch = request->run.launch;
    for (unsigned axis = 0; axis < 3 && !request->run.launch.grid[0]; axis++)
        launch.grid[axis] = 1;
    bool is_terminal = isatty(STDOUT_FILENO);
    launch.print = print_to_stdout;
    launch.print_context = &is_terminal;
    request->has_started = true;
    interpret(&compilation->job, compilation->module, &launch);
    print_warnings(&compilation->job.log);
}

/* No assembler runs, so the code is that for one with none of the known faults. */
static void run_on_simulator(Compilation *compilation, Request *request) {
    compilation->job.options.assembler.release = FAULTLESS_RELEASE;
    sim_run(compilation, &request->run.launch, &request->sim);
}

static int run_kernel(Compilation *compilation, Request *request, Arguments *arguments) {
    Job *job = &compilation->job;
    if (setjmp(job->escape))
        return report(compilation, request);
    launch_prepare(compilation, &request->run, arguments);
    int status = EXIT_DONE;
    if (is_on(request, "gpu"))
        status = gpu_run(&request->gpu, compilation, &request->run.launch);
    else if (is_on(request, "sim"))
        run_on_simulator(compilation, request);
    else
        run_on_interpreter(compilation, request);
    return status == EXIT_DONE ? arguments_save(job, arguments, request->out) : status;
}

static int choose_target(Request *request) {
    if (is_on(request, "gpu"))
        return gpu_find(&request->gpu, &request->options);
    if (is_on(request, "sim"))
        request->options.arch = sim_target(request->arch);
    return EXIT_DONE;
}

static int run_source(Request *request, const void *source, size_t size) {
    if (ptx_is_recognised((Span){source, size}))
        return local_error(EXIT_INPUT, "%s is PTX, but kiln run takes IR; try ptxsim",
                           request->path);
    /* The simulator runs the code that Tile IR's launchers would get, and they give none. */
    request->options.dynamic_shared = !bytecode_has_magic(source, size);
    int status = choose_target(request);
    if (status != EXIT_DONE)
        return status;
    Compilation *compilation = compilation_create(&request->options);
    if (!compilation)
        return local_error(EXIT_OTHER, "out of memory");
    Arguments arguments = {0};
    const char *name =
        strcmp(request->path, "-") == 0 && request->error_path ? NULL : request->path;
    status = compilation_read(compilation, name, source, size)
                 ? run_kernel(compilation, request, &arguments)
                 : report(compilation, request);
    arguments_close(&arguments);
    compilation_destroy(compilation);
    return status;
}

int run_command(int argc, char **argv) {
    Request request = {0};
    int status = parse_request(argc, argv, &request);
    if (request.wants_help)
        fputs(usage, stdout);
    if (status != EXIT_DONE || request.wants_help)
        return status;
    size_t size;
    void *source = local_read_file(request.path, &size);
    if (!source)
        return EXIT_INPUT;
    status = run_source(&request, source, size);
    free(source);
    return status;
}
