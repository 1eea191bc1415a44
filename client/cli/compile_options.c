/* The options and input files that make up a compile request. */
#include "client/cli/cli.h"
#include "client/guard/disable.h"

#include <ctype.h>
#include <errno.h>
#include <unistd.h>

const Option request_options[] = {
    {"arch", "TARGET", "sm_75 to sm_121 (default sm_80; for PTX, its own); may be repeated"},
    {"emit", "ptx|cubin", "what to produce (default ptx)"},
    {"opt-level", "0|1|2|3", "how hard to optimise (default 3)", 'O'},
    {"lineinfo", NULL, "record source lines in the output"},
    {"validate", NULL, "assemble PTX output too, as a check"},
    {"assembler", "auto|driver|library|ptxas", "what makes cubins (default auto)"},
    {"driver-version", "X.Y", "the CUDA version of the driver that will load the cubin"},
    {"assembler-version", "X.Y", "the oldest CUDA version that will assemble PTX output"},
    {"grid", "X[,Y[,Z]]", "promise to launch with exactly this grid"},
    {"dynamic-shared", NULL, "the launcher can give dynamic shared memory"},
    {"workspace", NULL, "the launcher can give a workspace, so long folds can use the whole GPU"},
    {"host-maps", NULL, "the launcher can give tensor maps, so blocks need not build them"},
    {"precise-math", NULL, "round f32 math functions correctly, by way of f64; slower"},
    {"disable", "NAME[,NAME]", "do without these techniques, such as wgmma; slower"},
    {"num-warps", "1|2|4|8|16|32", "for Triton IR: the warps of a block, as a hint"},
    {"num-stages", "N", "for Triton IR: the stages of a pipelined loop, as a hint"},
    {"num-ctas", "N", "for Triton IR: the blocks of a cluster, as a hint"},
    {"maxnreg", "N", "for Triton IR: the most registers that a thread may use"},
    {"no-fp-fusion", NULL, "for Triton IR: never fuse a multiply with an add"},
    {"no-reflect-ftz", NULL, "for Triton IR: libdevice's functions keep subnormals"},
    {"scratch-parameters", NULL, "for Triton IR: add the two pointers that its launcher passes"},
    {"no-rounding-flag", NULL, "for Triton IR: host descriptors are passed as in Triton 3.6"},
    {"plain-descriptors", NULL, "for Triton IR: promise that every host descriptor is plain"},
    {0},
};

/* Reads up to `limit` numbers joined by `separator`. Gives how many, or 0 for any other text. */
static int parse_numbers(const char *text, char separator, uint32_t *numbers, int limit) {
    for (int count = 0; count < limit && isdigit((unsigned char)*text);) {
        char *end;
        unsigned long long number = strtoull(text, &end, 10);
        if (number > INT32_MAX || (*end && *end != separator))
            break;
        numbers[count++] = (uint32_t)number;
        if (!*end)
            return count;
        text = end + 1;
    }
    return 0;
}

static bool parse_grid(const char *text, uint32_t grid[3]) {
    grid[1] = grid[2] = 1;
    return parse_numbers(text, ',', grid, 3) && grid[0] && grid[1] && grid[2];
}

static bool parse_cuda_version(const char *text, uint32_t *version) {
    uint32_t parts[2];
    if (parse_numbers(text, '.', parts, 2) != 2 || !parts[0] || parts[0] > 99 || parts[1] > 99)
        return false;
    *version = parts[0] * 1000 + parts[1] * 10;
    return true;
}

/* Joins KILN_DISABLE with each --disable. */
static int read_disabled(const Invocation *call, KilnRequest *request) {
    static FeaturesText names;
    Features disabled = 0;
    const char *wrong = disable_from_environment(&disabled);
    if (wrong)
        return cli_error(EXIT_USAGE, "%s", wrong);
    const char *list;
    for (int index = 0; (list = cli_option_at(call, "disable", index)); index++) {
        if (features_parse(list, &disabled))
            return cli_usage(call, "--disable takes techniques from %s, not '%s'",
                             features_text(~(Features)0).text, list);
    }
    names = features_text(disabled);
    request->disable = names.text;
    return EXIT_DONE;
}

static int read_count(const Invocation *call, const char *name, uint32_t *count) {
    const char *text = cli_option(call, name);
    if (text && (!parse_numbers(text, ',', count, 1) || !*count))
        return cli_usage(call, "--%s takes a positive number", name);
    return EXIT_DONE;
}

/* With none of these options the request has no such member, which an older server would refuse. */
static int read_triton(const Invocation *call, KilnRequest *request) {
    static KilnTriton triton;
    triton.no_fp_fusion = cli_option(call, "no-fp-fusion") != NULL;
    triton.no_reflect_ftz = cli_option(call, "no-reflect-ftz") != NULL;
    triton.scratch_parameters = cli_option(call, "scratch-parameters") != NULL;
    triton.no_rounding_flag = cli_option(call, "no-rounding-flag") != NULL;
    triton.plain_descriptors = cli_option(call, "plain-descriptors") != NULL;
    uint32_t num_ctas = 0;
    if (read_count(call, "num-ctas", &num_ctas) ||
        read_count(call, "num-warps", &triton.num_warps) ||
        read_count(call, "num-stages", &triton.num_stages) ||
        read_count(call, "maxnreg", &triton.maxnreg))
        return EXIT_USAGE;
    triton.num_ctas = num_ctas;
    if (num_ctas || triton.num_warps || triton.num_stages || triton.maxnreg ||
        triton.no_fp_fusion || triton.no_reflect_ftz || triton.scratch_parameters ||
        triton.no_rounding_flag || triton.plain_descriptors)
        request->triton = &triton;
    return EXIT_DONE;
}

int cli_request(const Invocation *call, KilnRequest *request) {
    const char *level = cli_option(call, "opt-level");
    const char *grid = cli_option(call, "grid");
    const char *driver = cli_option(call, "driver-version");
    const char *assembler = cli_option(call, "assembler-version");
    uint32_t assembler_version = 0;
    *request = (KilnRequest){
        .arch = cli_option(call, "arch"),
        .assembler = cli_option(call, "assembler"),
        .emit =
            span_is(span_of(cli_option(call, "emit")), "cubin") ? KILN_EMIT_CUBIN : KILN_EMIT_PTX,
        .opt_level = level ? KILN_O0 + (*level - '0') : KILN_O_DEFAULT,
        .line_info = cli_option(call, "lineinfo") != NULL,
        .validate = cli_option(call, "validate") != NULL,
        .dynamic_shared = cli_option(call, "dynamic-shared") != NULL,
        .workspace = cli_option(call, "workspace") != NULL,
        .host_maps = cli_option(call, "host-maps") != NULL,
        .precise_math = cli_option(call, "precise-math") != NULL,
    };
    if (grid && !parse_grid(grid, request->grid))
        return cli_usage(call, "--grid takes up to three positive numbers, such as 128,4");
    if (driver && !parse_cuda_version(driver, &request->driver_version))
        return cli_usage(call, "--driver-version takes a CUDA version such as 12.8");
    if (assembler && !parse_cuda_version(assembler, &assembler_version))
        return cli_usage(call, "--assembler-version takes a CUDA version such as 13.4");
    request->assembler_version = assembler_version;
    int status = read_triton(call, request);
    return status ? status : read_disabled(call, request);
}

int cli_read_source(const char *path, Writer *contents) {
    bool is_stdin = strcmp(path, "-") == 0;
    if (is_stdin ? descriptor_read(STDIN_FILENO, PROTOCOL_MAX_REQUEST_BYTES, contents)
                 : file_read(path, PROTOCOL_MAX_REQUEST_BYTES, contents))
        return EXIT_DONE;
    const char *name = is_stdin ? "stdin" : path;
    if (errno == EFBIG)
        return cli_error(EXIT_INPUT, "%s is larger than the limit of %s: split it", name,
                         size_text(PROTOCOL_MAX_REQUEST_BYTES).text);
    int status = errno == ENOMEM ? EXIT_OTHER : EXIT_INPUT;
    return cli_error(status, "cannot read %s: %s", name, strerror(errno));
}
