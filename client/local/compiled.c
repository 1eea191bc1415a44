/* Lowers a launch's kernel, and works out its grid where the launch has none. */
#include "client/local/compiled.h"

#include <string.h>

#include "client/guard/disable.h"
#include "client/include/kiln.h"
#include "compiler/compilation.h"

/* The lowering's jump target must not outlive it, since the caller goes on using the job. */
static void lower(Compilation *compilation) {
    Job *job = &compilation->job;
    jmp_buf outer;
    memcpy(outer, job->escape, sizeof outer);
    bool lowered = compilation_lower(compilation);
    memcpy(job->escape, outer, sizeof outer);
    if (!lowered)
        longjmp(job->escape, 1);
}

/* Only the kernel's own scalars can appear in a grid. */
static void work_out_grid(Job *job, const Launch *launch, Compiled *compiled) {
    const KernelInfo *info = compiled->kernel;
    KilnParameter *parameters = JOB_ARRAY(job, KilnParameter, info->parameter_count);
    void **values = JOB_ARRAY(job, void *, info->parameter_count);
    const LaunchArgument *argument = launch->arguments;
    for (uint32_t index = 0; index < info->parameter_count; index++) {
        const KernelParameter *parameter = &info->parameters[index];
        parameters[index] = (KilnParameter){parameter->name, parameter->type, parameter->role};
        if (strcmp(parameter->role, "length") != 0 && !parameter->workspace_bytes &&
            !parameter->host_map)
            values[index] = (void *)&argument++->bits;
    }
    KilnKernel kernel = {.parameters = parameters, .parameter_count = info->parameter_count};
    memcpy(kernel.grid, info->grid, sizeof kernel.grid);
    if (!kiln_grid(&kernel, values, compiled->grid))
        job_fail(job, COMPILE_INTERNAL, 0, "cannot work out the grid of %s", info->source_name);
}

Compiled compile_launch(Compilation *compilation, const Launch *launch) {
    Job *job = &compilation->job;
    const char *wrong = disable_from_environment(&job->options.disabled_features);
    if (wrong)
        job_fail(job, COMPILE_INVALID_OPTION, 0, "%s", wrong);
    const char *name = launch->kernel->signature.name;
    job->options.opt_level = 3;
    job->options.host_maps = true;
    lower(compilation);
    const CompileOutput *output = compilation_output(compilation);
    Compiled compiled = {output->ptx, output->kernels};
    while (strcmp(compiled.kernel->source_name, name) != 0)
        compiled.kernel++;
    memcpy(compiled.grid, launch->grid, sizeof compiled.grid);
    if (!compiled.grid[0])
        work_out_grid(job, launch, &compiled);
    return compiled;
}
