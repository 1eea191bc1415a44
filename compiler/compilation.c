/* The compiler's entry points, and the pipeline from a module to PTX. */
#include "compiler/compilation.h"

#include <stdlib.h>

#include "compiler/expr/expr.h"
#include "compiler/formats/formats.h"
#include "compiler/formats/triton/triton.h"
#include "compiler/passes.h"
#include "compiler/ptx/ptx.h"
#include "compiler/simplify/simplify.h"
#include "compiler/thread/thread.h"
#include "compiler/tile/tile.h"
#include "compiler/verify/verify.h"

/* Lowering stops once it is clear that the PTX would be too long. These turn the limit on the PTX
 * into limits on the ops of all kernels together, and on memory. */
#define PTX_BYTES_PER_OP 16u
#define MEMORY_PER_PTX_BYTE 32u
#define LIMIT_REMARK_BYTES ((size_t)4 << 20)

static size_t at_most(size_t value, size_t limit) {
    return value < limit ? value : limit;
}

Compilation *compilation_create(const CompileOptions *options) {
    Compilation *compilation = calloc(1, sizeof(Compilation));
    if (compilation)
        job_init(&compilation->job, options);
    return compilation;
}

void compilation_destroy(Compilation *compilation) {
    if (compilation)
        job_release(&compilation->job);
    free(compilation);
}

const CompileOutput *compilation_output(const Compilation *compilation) {
    return &compilation->output;
}

const CompileError *compilation_error(const Compilation *compilation) {
    return &compilation->job.error;
}

/* A reader may ask what the target has. But only lowering needs there to be one, and a caller may
 * switch techniques off in between. */
static void find_target(Job *job) {
    job->target = target_find(job->options.arch ? job->options.arch : "");
    job->features = job->target ? target_features(job->target, job->options.disabled_features) : 0;
}

bool compilation_read(Compilation *compilation, const char *name, const void *bytes, size_t size) {
    Job *job = &compilation->job;
    if (setjmp(job->escape))
        return false;
    job->text_limit_bytes =
        at_most(LIMIT_OUTPUT_BYTES + LIMIT_OUTPUT_GROWTH * size, job->text_limit_bytes);
    job->code_arena = ARENA_INPUT_CODE;
    find_target(job);
    Module *module = format_read(job, name, bytes, size);
    verify_module(job, module);
    arena_empty(job, ARENA_SCRATCH);
    compilation->module = module;
    return true;
}

bool compilation_canonical(Compilation *compilation, CompileBytes *canonical) {
    if (setjmp(compilation->job.escape))
        return false;
    Text text = {0};
    compilation->canonical_file =
        format_write_canonical(&compilation->job, compilation->module, &text);
    *canonical = (CompileBytes){text.data, text.size};
    return true;
}

CompileOrigin compilation_origin(const Compilation *compilation) {
    const Function *function = compilation->module->functions;
    while (function && !function->signature.is_kernel)
        function = function->next;
    return (CompileOrigin){function ? function->signature.name : NULL, compilation->canonical_file};
}

HiddenFiles compilation_hidden_files(const Compilation *compilation) {
    return compilation->job.hidden_files;
}

bool compilation_convert(Compilation *compilation, IrForm form, CompileBytes *converted) {
    if (setjmp(compilation->job.escape))
        return false;
    Text text = {0};
    if (form == IR_FORM_TEXT)
        format_write_text(&compilation->job, compilation->module, &text);
    else
        format_write_msgpack(&compilation->job, compilation->module, &text);
    *converted = (CompileBytes){text.data, text.size};
    return true;
}

static void require_target(Job *job) {
    find_target(job);
    if (job->target)
        return;
    const char *arch = job->options.arch ? job->options.arch : "";
    Text known = {0};
    for (unsigned index = 0; target_at(index); index++)
        text_format(job, &known, "%s%s", index ? ", " : "", target_at(index)->name);
    job_fail(job, COMPILE_INVALID_OPTION, 0, "unknown target '%.40s'; use one of %s", arch,
             known.data);
}

static void check_fixed_grid(Job *job) {
    static const uint32_t largest[3] = {INT32_MAX, 65535, 65535};
    for (unsigned axis = 0; job->options.has_fixed_grid && axis < 3; axis++) {
        uint32_t blocks = job->options.fixed_grid[axis];
        if (blocks == 0 || blocks > largest[axis])
            job_fail(job, COMPILE_INVALID_OPTION, 0,
                     "the fixed grid has %u blocks along axis %u; give from 1 to %u", blocks, axis,
                     largest[axis]);
    }
}

typedef void Pass(Job *job, Module *module, Function *kernel);

/* Runs a pass that gives the kernel a new body, and frees the body that it replaces. */
static void run_pass(Job *job, Module *module, Function *kernel, Pass *pass, ArenaName to) {
    ArenaName from = job->code_arena;
    job->code_arena = to;
    pass(job, module, kernel);
    arena_empty(job, ARENA_SCRATCH);
    if (from != ARENA_INPUT_CODE)
        arena_empty(job, from);
}

static const Function *next_kernel(const Function *function) {
    do
        function = function->next;
    while (function && !function->signature.is_kernel);
    return function;
}

static void lower_kernel(Job *job, Module *module, Function *kernel) {
    job->kernel_name = kernel->signature.name;
    job->code_arena = ARENA_INPUT_CODE;
    run_pass(job, module, kernel, simplify_function, ARENA_SIMPLIFIED_CODE);
    /* The functions were read into one arena, and any kernel may inline any of them. */
    if (!next_kernel(kernel))
        arena_empty(job, ARENA_INPUT_CODE);
    finish_pass(job, kernel, "simplifying", NULL);
    if (kernel->signature.level == LEVEL_EXPR) {
        run_pass(job, module, kernel, expr_lower, ARENA_TILED_CODE);
        run_pass(job, module, kernel, simplify_function, ARENA_SIMPLIFIED_CODE);
        finish_pass(job, kernel, "lowering expressions to tiles", NULL);
    }
    bool is_tiled = kernel->signature.level == LEVEL_TILE;
    run_pass(job, module, kernel, is_tiled ? tile_lower : thread_lower, ARENA_MACHINE_CODE);
    sweep_function(job, kernel);
    finish_pass(job, kernel, is_tiled ? "synchronising" : "lowering to machine code", NULL);
    arena_empty(job, ARENA_SCRATCH);
}

static void lower_kernels(Job *job, Module *module) {
    size_t ops_left = job->text_limit_bytes / PTX_BYTES_PER_OP;
    for (Function *function = module->functions; function; function = function->next) {
        if (!function->signature.is_kernel)
            continue;
        job->op_limit = (uint32_t)at_most(ops_left, LIMIT_EMITTED_OPS);
        lower_kernel(job, module, function);
        ops_left -= function->value_count;
    }
}

/* Each remark repeats the names of its kernel and its file, and inlining repeats remarks. */
static void drop_excess_remarks(Job *job) {
    size_t size_bytes = 0;
    for (uint32_t index = 0; index < job->remarks.count; index++) {
        const CompileRemark *remark = &job->remarks.items[index];
        size_bytes += strlen(remark->message) + strlen(remark->kernel);
        size_bytes += remark->place.file ? strlen(remark->place.file) : 0;
        if (size_bytes > LIMIT_REMARK_BYTES) {
            job_warn(job, "%u more remarks are left out", job->remarks.count - index);
            job->remarks.count = index;
        }
    }
}

static void lower_module(Job *job, Module *module, CompileOutput *output) {
    require_target(job);
    check_fixed_grid(job);
    size_t memory_bytes = job->allocated_bytes + job->text_limit_bytes * MEMORY_PER_PTX_BYTE;
    job->options.memory_limit_bytes = at_most(memory_bytes, job->options.memory_limit_bytes);
    forget_range_promises(module);
    lower_kernels(job, module);
    drop_excess_remarks(job);
    ptx_print_module(job, module, output);
    arena_empty(job, ARENA_SCRATCH);
    arena_empty(job, ARENA_MACHINE_CODE);
    output->log = job->log.data ? job->log.data : "";
    output->report = job->report.data ? job->report.data : "";
    output->remarks = job->remarks.items;
    output->remark_count = job->remarks.count;
    output->pipelines = job->pipelines.items;
    output->pipeline_count = job->pipelines.count;
}

bool compilation_lower(Compilation *compilation) {
    if (setjmp(compilation->job.escape))
        return false;
    lower_module(&compilation->job, compilation->module, &compilation->output);
    return true;
}

bool compiler_input_is_triton(const void *bytes, size_t size) {
    return triton_is_ir(bytes, size);
}
