/* The `compile` method: IR or PTX in, PTX or a cubin out. */
#include "server/jobs/compile.h"

#include "compiler/compiler.h"
#include "protocol/host_map_reply.h"
#include "protocol/ptx_text.h"
#include "server/jobs/choices.h"
#include "server/jobs/occupancy.h"
#include "server/jobs/ptx_outline.h"
#include "server/jobs/remarks.h"

#include <inttypes.h>
#include <stdlib.h>

#define DEFAULT_TARGET "sm_80"
#define OLDEST_CURRENT_TARGET 75

typedef struct {
    Choices choices;
    Span source;
    const char *name;
    bool is_ptx;
    bool is_triton;
    const Target *target;     /* null for PTX input, and for a name that the compiler refuses */
    Compilation *compilation; /* until its output has been used or copied */
    CompileOutput output;
    Toolchain toolchain;
    char compiler[96];
    Writer options;
    Writer kernel_names;
} Compile;

/* Bytecode names its own files, and its callers often give it a temporary name. */
static bool is_bytecode(Span source) {
    static const char magic[] = "\x7fTileIR";
    return source.size >= sizeof magic && memcmp(source.data, magic, sizeof magic) == 0;
}

static void add_text(Writer *options, Span text) {
    writer_append(options, text.data, text.size);
    writer_append(options, "", 1);
}

/* Remarks name files and lines. With line information those are keyed anyway, so every such entry
 * has its remarks, and serves a front end whether or not it wants them. */
static bool gives_remarks(const Choices *choices) {
    return choices->remarks || choices->line_info;
}

/* A report spells out the names of files, so one that was asked for keeps them in its key. */
static bool hides_files(const Choices *choices, Span source) {
    return choices->line_info && !choices->remarks && !choices->dump_passes &&
           compiler_input_is_triton(source.data, source.size);
}

static bool identify(const Caller *caller, const msgpack_object *params, Identity *identity) {
    Choices choices;
    const char *wrong = choices_read(params, &choices);
    if (wrong)
        return reply_fail(caller, ERROR_BAD_REQUEST, "%s", wrong);
    identity->source = field_bytes(params, "source");
    identity->uses_cache = field_bool(params, "cache", true) && !choices.dump_passes;
    identity->is_repeatable = true;
    identity->hides_files = hides_files(&choices, identity->source);
    writer_append(identity->options, &choices, sizeof choices);
    if (choices.assembles) {
        identity->assembler = choices.assembler;
        identity->stamp = server_assembler_stamp(caller->connection->server, identity->assembler);
        add_text(identity->options, field_bytes(params, "toolchain"));
    }
    if (gives_remarks(&choices) && !is_bytecode(identity->source))
        add_text(identity->options, field_bytes(params, "name"));
    return true;
}

static ErrorCode compiler_error(CompileStatus status) {
    switch (status) {
    case COMPILE_INVALID_INPUT:
        return ERROR_INVALID_INPUT;
    case COMPILE_UNSUPPORTED:
        return ERROR_UNSUPPORTED;
    case COMPILE_LIMIT:
        return ERROR_LIMIT;
    case COMPILE_OUT_OF_RESOURCES:
        return ERROR_OUT_OF_RESOURCES;
    case COMPILE_INVALID_OPTION:
        return ERROR_BAD_REQUEST;
    case COMPILE_CANCELLED:
        return ERROR_CANCELLED;
    case COMPILE_OUT_OF_MEMORY:
        return ERROR_OUT_OF_MEMORY;
    case COMPILE_OK:
    case COMPILE_INTERNAL:
        break;
    }
    return ERROR_INTERNAL;
}

static bool fail_compilation(Job *job, const Compile *compile) {
    const CompileError *error = compilation_error(compile->compilation);
    const char *file = error->file ? error->file : compile->name;
    job_set_error(job, compiler_error(error->status), "%s", error->message);
    job->failure.file = file ? strdup(file) : NULL;
    job->failure.line = error->line;
    job->failure.column = error->column;
    return false;
}

/* A cubin's target is widened here, so that lowering, assembly and the key all see the same one. */
static void settle_target(Compile *compile) {
    Choices *choices = &compile->choices;
    if (!choices->arch[0])
        choices_read_target(span_of(DEFAULT_TARGET), choices);
    const char *settled = choices->emits_cubin ? target_for_cubin(choices->arch) : choices->arch;
    if (settled != choices->arch)
        choices_read_target(span_of(settled), choices);
    compile->target = compile->is_ptx ? NULL : target_find(choices->arch);
}

/* PTX output may go to any assembler, whichever one checks it here. */
static AssemblerPromise assembler_promise(const Compile *compile) {
    if (compile->choices.emits_cubin)
        return (AssemblerPromise){compile->toolchain.release, .for_target_only = true};
    return (AssemblerPromise){compile->choices.assembler_release};
}

static void disable_refused_techniques(Compile *compile) {
    if (compile->target)
        compile->choices.disabled |= features_refused(compile->target, assembler_promise(compile));
}

/* Forgets what cannot change the output, so that it does not split entries. A cubin's workarounds
 * follow from its toolchain, which is keyed. */
static void drop_idle_choices(Compile *compile) {
    Choices *choices = &compile->choices;
    const Target *target = compile->target;
    if (!compile->is_triton)
        choices->triton = (TritonChoices){0};
    choices->disabled = target ? target->features & ~target_features(target, choices->disabled) : 0;
    choices->host_maps &= target && (target->features & ~choices->disabled & FEATURE_HOST_MAPS);
    choices->disabled &= ~(Features)FEATURE_HOST_MAPS;
    choices->assembler_release = target && !choices->emits_cubin
                                     ? lowest_equivalent_release(target, assembler_promise(compile))
                                     : 0;
}

static const char *keep_text(Job *job, const char *text) {
    return text ? job_keep(job, text, strlen(text)) : NULL;
}

static void keep_hidden_files(Job *job, HiddenFiles files) {
    if (!files.count)
        return;
    HiddenFile *kept = job_keep(job, files.items, files.count * sizeof *kept);
    for (uint32_t i = 0; kept && i < files.count; i++)
        kept[i] = (HiddenFile){keep_text(job, kept[i].name), keep_text(job, kept[i].placeholder)};
    /* A job that has failed for lack of an assembler may still be answered by the fleet. */
    if (job->failure.code != ERROR_OUT_OF_MEMORY)
        job->files = (HiddenFiles){kept, files.count};
}

static TritonOptions triton_options(const TritonChoices *triton) {
    return (TritonOptions){
        .warps = triton->warps,
        .stages = triton->stages,
        .most_registers = triton->most_registers,
        .cluster_blocks = triton->cluster_blocks,
        .no_contraction = triton->no_contraction,
        .keep_subnormals = triton->keep_subnormals,
        .scratch_parameters = triton->scratch_parameters,
        .no_rounding_flag = triton->no_rounding_flag,
        .plain_descriptors = triton->plain_descriptors,
    };
}

static bool read_ir(Job *job, Compile *compile) {
    const Choices *choices = &compile->choices;
    CompileOptions options = {
        .arch = choices->arch,
        .opt_level = choices->opt_level,
        .disabled_features = choices->disabled,
        .assembler = assembler_promise(compile),
        .line_info = choices->line_info,
        .dynamic_shared = choices->dynamic_shared,
        .workspace = choices->workspace,
        .host_maps = choices->host_maps,
        .precise_math = choices->precise_math,
        .dump_passes = choices->dump_passes,
        .remarks = gives_remarks(choices),
        .hides_files = hides_files(choices, compile->source),
        .has_fixed_grid = choices->has_grid,
        .fixed_grid = {choices->grid[0], choices->grid[1], choices->grid[2]},
        .triton = triton_options(&choices->triton),
        .cancelled = &job->cancelled,
    };
    compile->compilation = compilation_create(&options);
    if (!compile->compilation)
        return job_set_memory_error(job);
    CompileBytes canonical;
    const char *name = is_bytecode(compile->source) ? NULL : compile->name;
    if (!compilation_read(compile->compilation, name, compile->source.data, compile->source.size) ||
        !compilation_canonical(compile->compilation, &canonical))
        return fail_compilation(job, compile);
    job->facts.input = cache_hash(canonical.data, canonical.size);
    CompileOrigin origin = compilation_origin(compile->compilation);
    job->facts.kernels = keep_text(job, origin.kernel);
    job->source_path = span_of(keep_text(job, origin.file));
    keep_hidden_files(job, compilation_hidden_files(compile->compilation));
    return true;
}

static bool settle_ptx_target(Job *job, Span declared, Choices *choices) {
    Choices own = {0};
    unsigned needed_sm = choices_read_target(declared, &own) ? choices_sm(&own) : 0;
    if (!choices->arch[0]) {
        if (declared.size == 0)
            return job_set_error(job, ERROR_INVALID_INPUT,
                                 "the PTX names no target: add .target sm_80");
        /* nvcc long wrote sm_52 by default, for which today's assemblers build nothing. */
        bool is_current = needed_sm >= OLDEST_CURRENT_TARGET;
        return choices_read_target(is_current ? declared : span_of(DEFAULT_TARGET), choices);
    }
    /* An assembler would say so itself. */
    if (!choices->assembles && needed_sm > choices_sm(choices))
        return job_set_error(job, ERROR_UNSUPPORTED,
                             "the PTX needs %s, which is newer than %s: choose another target",
                             own.arch, choices->arch);
    return true;
}

static bool read_ptx(Job *job, Compile *compile) {
    PtxOutline outline;
    if (!ptx_outline(compile->source, &job->zone, &outline))
        return job_set_memory_error(job);
    if (!settle_ptx_target(job, outline.target, &compile->choices))
        return false;
    compile->output = (CompileOutput){
        .ptx = compile->source.data,
        .ptx_size = compile->source.size,
        .kernels = outline.kernels,
        .kernel_count = outline.kernel_count,
    };
    job->facts.input = cache_hash(compile->source.data, compile->source.size);
    job->facts.kernels = outline.kernel_count ? outline.kernels[0].name : NULL;
    job->source_path = ptx_first_file(compile->source);
    return true;
}

static bool choose_toolchain(Job *job, Compile *compile) {
    ToolchainWanted wanted = {
        .kind = compile->choices.assembler,
        .arch = compile->choices.arch,
        .identity = job_text(job, "toolchain", NULL),
        .driver_release = compile->choices.driver_release,
        .ptx = compile->output.ptx,
        .ptx_size = compile->output.ptx_size,
        .must_be_cacheable = job->fleet.is_remote,
    };
    Assembly failure = {0};
    bool chosen =
        assemblers_choose(job->server->assemblers, &wanted, &compile->toolchain, &failure) ||
        job_set_assembly_error(job, &failure);
    assembly_free(&failure);
    job->facts.toolchain = compile->toolchain.identity;
    if (compile->toolchain.is_opaque)
        job->uses_cache = false;
    return chosen;
}

static bool prepare(Job *job) {
    Compile *compile = calloc(1, sizeof *compile);
    if (!compile)
        return job_set_memory_error(job);
    job->state = compile;
    const char *wrong = choices_read(&job->params, &compile->choices);
    if (wrong)
        return job_set_error(job, ERROR_BAD_REQUEST, "%s", wrong);
    compile->source = field_bytes(&job->params, "source");
    compile->name = job_text(job, "name", NULL);
    /* The server's own code also shapes the result, so the release is keyed too. */
    snprintf(compile->compiler, sizeof compile->compiler, "%s " KILN_VERSION, compiler_identity());
    job->facts = (CacheFacts){
        .space = "compile",
        .target = compile->choices.arch,
        .emit = compile->choices.emits_cubin ? "cubin" : "ptx",
        .compiler = compile->compiler,
    };
    compile->is_ptx = ptx_is_recognised(compile->source);
    compile->is_triton = compiler_input_is_triton(compile->source.data, compile->source.size);
    if (compile->is_ptx && !read_ptx(job, compile))
        return false;
    settle_target(compile);
    /* Lowering depends on the assembler. A fault in the input is the better error, if both fail. */
    bool has_toolchain = !compile->choices.assembles || choose_toolchain(job, compile);
    disable_refused_techniques(compile);
    drop_idle_choices(compile);
    choices_describe(&compile->choices, &compile->options);
    if (compile->options.failed)
        return job_set_memory_error(job);
    job->facts.options = compile->options.data;
    return (compile->is_ptx || read_ir(job, compile)) && has_toolchain;
}

static void put_parameters(Writer *result, const KernelInfo *kernel) {
    put_array(result, "params");
    for (uint32_t i = 0; i < kernel->parameter_count; i++) {
        put_map(result, NULL);
        put_text(result, "name", kernel->parameters[i].name);
        put_text(result, "type", kernel->parameters[i].type);
        put_text(result, "role", kernel->parameters[i].role);
        if (kernel->parameters[i].workspace_bytes) {
            char bytes[24];
            snprintf(bytes, sizeof bytes, "%" PRIu64, kernel->parameters[i].workspace_bytes);
            put_text(result, "bytes", bytes);
        }
        if (kernel->parameters[i].host_map)
            host_map_put(result, "map", kernel->parameters[i].host_map);
        put_end(result);
    }
    put_end(result);
}

static void put_kernel(Writer *result, const KernelInfo *kernel, const KernelResources *resources) {
    put_map(result, NULL);
    put_text(result, "name", kernel->name);
    put_text(result, "source_name", kernel->source_name ? kernel->source_name : kernel->name);
    put_array(result, "block");
    for (int axis = 0; axis < 3; axis++)
        put_uint(result, NULL, kernel->block[axis]);
    put_end(result);
    put_uint(result, "shared_bytes",
             resources ? resources->shared_bytes + kernel->dynamic_shared_bytes
                       : kernel->shared_bytes);
    put_uint(result, "dynamic_shared_bytes", kernel->dynamic_shared_bytes);
    put_bool(result, "cooperative", kernel->cooperative);
    if (kernel->grid[0]) {
        put_array(result, "grid");
        for (int axis = 0; axis < 3; axis++)
            put_text(result, NULL, kernel->grid[axis] ? kernel->grid[axis] : "1");
        put_end(result);
    }
    put_parameters(result, kernel);
    if (resources) {
        put_uint(result, "registers", resources->registers);
        put_uint(result, "spill_store_bytes", resources->spill_store_bytes);
        put_uint(result, "spill_load_bytes", resources->spill_load_bytes);
        put_uint(result, "stack_bytes", resources->stack_bytes);
    }
    put_end(result);
}

static void put_kernels(Writer *result, Compile *compile, const Assembly *assembly) {
    put_array(result, "kernels");
    for (uint32_t i = 0; i < compile->output.kernel_count; i++) {
        const KernelInfo *kernel = &compile->output.kernels[i];
        put_kernel(result, kernel, assembly_find_kernel(assembly, kernel->name));
        writer_printf(&compile->kernel_names, i ? " %s" : "%s", kernel->name);
    }
    put_end(result);
}

static void put_report(Writer *result, const Compile *compile, const Assembly *assembly) {
    Writer report = {0};
    writer_printf(&report, "%s", compile->output.report ? compile->output.report : "");
    RemarkSources sources = {&compile->output, assembly, compile->toolchain.release,
                             compile->target};
    if (gives_remarks(&compile->choices))
        remarks_put(result, compile->choices.remarks ? &report : NULL, &sources);
    if (compile->choices.remarks || compile->choices.dump_passes)
        put_span(result, "report", (Span){report.data ? report.data : "", report.size});
    result->failed |= report.failed;
    writer_free(&report);
}

/* `assembly` is null when no assembler ran. */
static void put_result(Job *job, Compile *compile, const Assembly *assembly) {
    const CompileOutput *output = &compile->output;
    const Toolchain *toolchain = &compile->toolchain;
    Writer *result = &job->result;
    put_text(result, "arch", compile->choices.arch);
    put_kernels(result, compile, assembly);
    writer_append(&compile->kernel_names, "", 1);
    result->failed |= compile->kernel_names.failed;
    job->facts.kernels = compile->kernel_names.data;
    put_text(result, "validated",
             assembly ? (assembly->loaded ? "loaded" : "assembled")
                      : (compile->is_ptx ? "none" : "verified"));
    Writer text = {0};
    writer_printf(&text, "%s%s", output->log ? output->log : "",
                  assembly && assembly->log ? assembly->log : "");
    put_span(result, "log", (Span){text.data, text.size});
    if (assembly) {
        put_text(result, "assembler", toolchain_title(toolchain).text);
        put_text(result, "toolchain", toolchain->identity);
    }
    result->failed |= text.failed;
    writer_free(&text);
    put_report(result, compile, assembly);
    if (compile->is_triton)
        put_text(result, "compiler", compile->compiler);
    /* Triton keeps both. */
    if (compile->is_triton && compile->choices.emits_cubin)
        put_bytes(result, "ptx", output->ptx, output->ptx_size);
    if (assembly && compile->choices.emits_cubin)
        put_bytes(result, "output", assembly->cubin, assembly->cubin_size);
    else
        put_bytes(result, "output", output->ptx, output->ptx_size);
}

static void keep_kernel(Job *job, KernelInfo *kernel) {
    kernel->name = keep_text(job, kernel->name);
    kernel->source_name = keep_text(job, kernel->source_name);
    kernel->place.file = keep_text(job, kernel->place.file);
    for (int axis = 0; axis < 3; axis++)
        kernel->grid[axis] = keep_text(job, kernel->grid[axis]);
    kernel->parameters =
        job_keep(job, kernel->parameters, kernel->parameter_count * sizeof *kernel->parameters);
    for (uint32_t i = 0; kernel->parameters && i < kernel->parameter_count; i++) {
        KernelParameter *parameter = &kernel->parameters[i];
        parameter->name = keep_text(job, parameter->name);
        parameter->type = keep_text(job, parameter->type);
        parameter->role = keep_text(job, parameter->role);
        if (parameter->host_map)
            parameter->host_map = job_keep(job, parameter->host_map, sizeof(HostMap));
    }
}

static void keep_remark(Job *job, CompileRemark *remark) {
    remark->kernel = keep_text(job, remark->kernel);
    remark->message = keep_text(job, remark->message);
    remark->place.file = keep_text(job, remark->place.file);
}

/* Thousands of jobs may wait for an assembler, and a compilation is far larger than its output. */
static void keep_only_output(Job *job, Compile *compile) {
    CompileOutput *output = &compile->output;
    output->ptx = job_keep(job, output->ptx, output->ptx_size);
    output->log = keep_text(job, output->log);
    output->report = keep_text(job, output->report);
    output->kernels =
        job_keep(job, output->kernels, output->kernel_count * sizeof *output->kernels);
    for (uint32_t i = 0; output->kernels && i < output->kernel_count; i++)
        keep_kernel(job, &output->kernels[i]);
    output->remarks =
        job_keep(job, output->remarks, output->remark_count * sizeof *output->remarks);
    for (uint32_t i = 0; output->remarks && i < output->remark_count; i++)
        keep_remark(job, &output->remarks[i]);
    compilation_destroy(compile->compilation);
    compile->compilation = NULL;
}

static bool produce(Job *job) {
    Compile *compile = job->state;
    if (compile->compilation) {
        if (!compilation_lower(compile->compilation))
            return fail_compilation(job, compile);
        compile->output = *compilation_output(compile->compilation);
    }
    job->needs_assembly = compile->choices.assembles;
    if (!job->needs_assembly)
        put_result(job, compile, NULL);
    else if (compile->compilation)
        keep_only_output(job, compile);
    return !job->failure.code;
}

static bool run_assembler(Job *job, const Compile *compile, Assembly *assembly) {
    AssemblyJob request = {
        .ptx = compile->output.ptx,
        .ptx_size = compile->output.ptx_size,
        .arch = compile->choices.arch,
        .opt_level = compile->choices.opt_level,
        .line_info = compile->choices.line_info,
        .cancelled = &job->cancelled,
    };
    return assemblers_run(job->server->assemblers, &compile->toolchain, &request, assembly);
}

/* Only for a cubin of our own code: PTX output must not depend on whether it was validated. */
static bool relax_occupancy(Job *job, Compile *compile, const Assembly *assembly) {
    CompileOutput *output = &compile->output;
    if (compile->is_ptx || !compile->choices.emits_cubin)
        return false;
    Writer ptx = {0};
    Writer log = {0};
    writer_printf(&log, "%s", output->log);
    bool is_relaxed = occupancy_relax(output, assembly, &ptx, &log);
    if (is_relaxed && (ptx.failed || log.failed)) {
        job_set_memory_error(job);
    } else if (is_relaxed) {
        output->ptx = job_keep(job, ptx.data, ptx.size);
        output->ptx_size = ptx.size;
        output->log = job_keep(job, log.data, log.size);
    }
    writer_free(&ptx);
    writer_free(&log);
    return is_relaxed;
}

static bool assemble(Job *job) {
    Compile *compile = job->state;
    Assembly assembly = {0};
    bool assembled = run_assembler(job, compile, &assembly);
    if (assembled && relax_occupancy(job, compile, &assembly)) {
        assembly_free(&assembly);
        assembly = (Assembly){0};
        if (job->failure.code)
            return false;
        assembled = run_assembler(job, compile, &assembly);
    }
    if (assembled)
        put_result(job, compile, &assembly);
    else
        job_set_assembly_error(job, &assembly);
    assembly_free(&assembly);
    return assembled;
}

static void release(Job *job) {
    Compile *compile = job->state;
    if (compile->compilation)
        compilation_destroy(compile->compilation);
    writer_free(&compile->options);
    writer_free(&compile->kernel_names);
    free(compile);
}

const Parameter compile_parameters[] = {
    {"source", PARAMETER_BYTES, .required = true},
    {"arch", PARAMETER_TEXT},
    {"emit", PARAMETER_TEXT},
    {"name", PARAMETER_TEXT},
    {"cache", PARAMETER_BOOL},
    {"validate", PARAMETER_BOOL},
    {"assembler", PARAMETER_TEXT},
    {"toolchain", PARAMETER_TEXT},
    {"driver_version", PARAMETER_UINT},
    {"assembler_version", PARAMETER_UINT},
    {"opt_level", PARAMETER_UINT},
    {"line_info", PARAMETER_BOOL},
    {"dynamic_shared", PARAMETER_BOOL},
    {"workspace", PARAMETER_BOOL},
    {"host_maps", PARAMETER_BOOL},
    {"precise_math", PARAMETER_BOOL},
    {"grid", PARAMETER_ARRAY},
    {"disable", PARAMETER_ARRAY},
    {"triton", PARAMETER_MAP},
    {"remarks", PARAMETER_BOOL},
    {"dump_passes", PARAMETER_BOOL},
    {"deadline_ms", PARAMETER_UINT},
    {0},
};

static const JobKind kind = {identify, prepare, produce, assemble, release};

const Method compile_method = {"compile", ROLE_COMPILE, compile_parameters, .kind = &kind};
