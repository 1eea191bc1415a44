#include "client/local/launch_request.h"

#include <errno.h>
#include <stdlib.h>

#include "client/local/described.h"
#include "client/local/local.h"
#include "compiler/compilation.h"

/* Reads a positive number from the front of the text. Returns 0 where there is none. */
static uint64_t take_count(const char **text) {
    if (**text < '0' || **text > '9')
        return 0;
    errno = 0;
    uint64_t count = strtoull(*text, (char **)text, 10);
    return errno ? 0 : count;
}

int parse_grid(const char *whole, uint32_t *grid) {
    const char *text = whole;
    grid[1] = 1;
    grid[2] = 1;
    for (unsigned axis = 0; axis < 3; axis++) {
        uint64_t count = take_count(&text);
        if (count == 0 || count > UINT32_MAX)
            break;
        grid[axis] = (uint32_t)count;
        if (!*text)
            return EXIT_DONE;
        if (*text++ != ',')
            break;
    }
    return local_error(EXIT_USAGE,
                       "--grid takes one to three positive numbers, such as 8,4, not '%s'", whole);
}

int parse_steps(const char *whole, uint64_t *steps) {
    const char *text = whole;
    *steps = take_count(&text);
    if (!*steps || *text)
        return local_error(EXIT_USAGE, "--steps takes a positive number, not '%s'", whole);
    return EXIT_DONE;
}

static int parse_hint(const char *flag, const char *whole, uint32_t *hint) {
    const char *text = whole;
    uint64_t count = take_count(&text);
    if (!count || count > UINT32_MAX || *text)
        return local_error(EXIT_USAGE, "%s takes a positive number, not '%s'", flag, whole);
    *hint = (uint32_t)count;
    return EXIT_DONE;
}

int parse_triton_option(int code, const char *whole, TritonOptions *options) {
    if (code == OPTION_NUM_WARPS)
        return parse_hint("--num-warps", whole, &options->warps);
    if (code == OPTION_NUM_STAGES)
        return parse_hint("--num-stages", whole, &options->stages);
    if (code == OPTION_NUM_CTAS)
        return parse_hint("--num-ctas", whole, &options->cluster_blocks);
    if (code == OPTION_MAXNREG)
        return parse_hint("--maxnreg", whole, &options->most_registers);
    options->no_contraction |= code == OPTION_NO_FUSION;
    options->keep_subnormals |= code == OPTION_NO_FTZ;
    options->no_rounding_flag |= code == OPTION_NO_ROUNDING_FLAG;
    options->plain_descriptors |= code == OPTION_PLAIN_DESCRIPTORS;
    return EXIT_DONE;
}

const Function *launch_choose_kernel(Job *job, const Module *module, const char *name) {
    const Function *last = NULL;
    Text names = {0};
    unsigned count = 0;
    for (const Function *function = module->functions; function; function = function->next) {
        if (!function->signature.is_kernel)
            continue;
        if (name && strcmp(function->signature.name, name) == 0)
            return function;
        text_format(job, &names, "%s%s", count++ ? ", " : "", function->signature.name);
        last = function;
    }
    if (count == 0)
        job_fail(job, COMPILE_INVALID_INPUT, 0, "the file holds no kernel");
    if (name)
        job_fail(job, COMPILE_INVALID_OPTION, 0, "there is no kernel '%s'; the file holds %s", name,
                 names.data);
    if (count > 1)
        job_fail(job, COMPILE_INVALID_OPTION, 0, "choose a kernel with --kernel: %s", names.data);
    return last;
}

void launch_prepare(Compilation *compilation, LaunchRequest *request, Arguments *arguments) {
    Job *job = &compilation->job;
    Launch *launch = &request->launch;
    launch->kernel = launch_choose_kernel(job, compilation->module, request->kernel);
    if (!launch->grid[0] && !kernel_is_one_program(compilation->module, launch->kernel))
        job_fail(job, COMPILE_INVALID_OPTION, 0,
                 "%s needs --grid: only an expr kernel without block_id has one of its own",
                 launch->kernel->signature.name);
    if (request->arguments_path)
        described_bind(job, launch->kernel, request->arguments_path, arguments);
    else
        arguments_bind(job, launch->kernel, request->words, request->word_count, arguments);
    launch->arguments = arguments->values;
    launch->listed_count = arguments->listed_count;
    launch->fault = &request->fault;
}
