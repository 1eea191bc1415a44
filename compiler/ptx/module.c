/* Prints a module: its header, and each kernel and routine around its body. */
#include "compiler/ptx/printer.h"
#include "compiler/ptx/ptx.h"

#define LIMIT_SCRATCH_BYTES (512u * 1024)

/* Parameters past this size need a later PTX. */
#define SMALL_PARAMETER_BYTES 4096u
#define LARGE_PARAMETER_VERSION 81u
#define CLUSTER_GRID_VERSION 90u
#define TENSOR_MAP_ALIGNMENT 64u

/* A guess at a body's size that usually saves growing it. */
#define BYTES_PER_VALUE 32

static const char header_start[] = "// Compiled by Kiln\n\n.version ";

static void declare_named(Job *job, Text *out, const char *type, const char *name, uint32_t index) {
    text_add(job, out, ".param .");
    text_add(job, out, type);
    text_add(job, out, " ");
    text_add(job, out, name);
    ptx_append_number(job, out, index);
}

void ptx_declare_parameter(Job *job, Text *out, Type type, const char *name, uint32_t index) {
    declare_named(job, out, type_bits(type) > 32 ? "b64" : "b32", name, index);
}

void ptx_declare_results(Job *job, Text *out, const Op *call, const char *name) {
    if (call->result_count == 1) {
        ptx_declare_parameter(job, out, call->results[0]->type, name, 0);
        return;
    }
    declare_named(job, out, "align 8 .b8", name, 0);
    text_add(job, out, "[");
    ptx_append_number(job, out, call->result_count * RESULT_STRIDE_BYTES);
    text_add(job, out, "]");
}

static Printer print_body(ModulePrinter *module, const Function *function) {
    Job *job = module->job;
    Printer printer = {.job = job, .module = module, .function = function};
    printer.registers = SCRATCH_ARRAY(job, Register, function->value_count);
    ptx_start_registers(&printer);
    size_t guess = (size_t)function->value_count * BYTES_PER_VALUE + 1024;
    text_reserve(job, &printer.body, guess < job->text_limit_bytes ? guess : job->text_limit_bytes);
    if (job->options.line_info)
        ptx_print_location(&printer, function->signature.location);
    for (uint32_t i = 0; i < function->body.argument_count; i++) {
        const Op *argument = function->body.arguments[i];
        if (!(argument->flags & FLAG_DROPPABLE))
            ptx_load_parameter(&printer, argument, "$parameter", i, 0);
    }
    ptx_print_region(&printer, &function->body);
    return printer;
}

static void append_body(const Printer *printer) {
    Job *job = printer->job;
    Text *out = &printer->module->text;
    text_add(job, out, "\n{\n");
    ptx_declare_registers(printer, out);
    if (printer->arrays.size)
        text_append(job, out, printer->arrays.data, printer->arrays.size);
    text_reserve(job, out, printer->body.size + 8);
    text_add(job, out, "\n");
    text_append(job, out, printer->body.data, printer->body.size);
    text_add(job, out, "}\n\n");
}

static void print_prototype(ModulePrinter *module, const Op *call, const char *symbol) {
    Job *job = module->job;
    Text *out = &module->text;
    text_add(job, out, ".func ");
    if (call->result_count) {
        text_add(job, out, "(");
        ptx_declare_results(job, out, call, "$result");
        text_add(job, out, ") ");
    }
    text_add(job, out, symbol);
    text_add(job, out, "(");
    for (uint32_t i = 0; i < call->operand_count; i++) {
        text_add(job, out, i ? ", " : "");
        ptx_declare_parameter(job, out, call->operands[i]->type, "$parameter", i);
    }
    text_add(job, out, ")");
}

/* A function with no body is the driver's. */
static const char *declare_external(ModulePrinter *module, const Op *call) {
    const Function *callee = call->callee;
    for (uint32_t i = 0; i < module->externals.count; i++) {
        if (module->externals.items[i] == callee)
            return callee->signature.name;
    }
    LIST_PUSH(module->job, module->externals, callee);
    text_add(module->job, &module->text, ".extern ");
    print_prototype(module, call, callee->signature.name);
    text_add(module->job, &module->text, callee->never_returns ? " .noreturn;\n\n" : ";\n\n");
    return callee->signature.name;
}

const char *ptx_callee_symbol(ModulePrinter *module, const Op *call) {
    Function *callee = call->callee;
    if (!callee->body.first)
        return declare_external(module, call);
    if (!callee->symbol) {
        callee->symbol = ptx_private_symbol(module, callee->signature.name);
        Printer printer = print_body(module, callee);
        print_prototype(module, call, callee->symbol);
        append_body(&printer);
    }
    return callee->symbol;
}

static const char *parameter_type(Type declared) {
    if (declared->kind != KIND_SCALAR || type_is_pointer(declared))
        return "u64";
    if (type_is_integer(declared) && type_bits(declared) <= 8)
        return type_is_unsigned(declared) ? "u8" : "s8";
    if (type_is_integer(declared))
        return ptx_number_type(declared, type_is_unsigned(declared));
    if (type_bits(declared) >= 32)
        return ptx_number_type(declared, false);
    return ptx_memory_type(declared);
}

static const char *parameter_role(const Parameter *parameter) {
    if (parameter->is_length)
        return "length";
    if (parameter->workspace_bytes)
        return "workspace";
    if (parameter->host_map)
        return "tensor_map";
    if (parameter->type->kind == KIND_BUFFER)
        return "buffer";
    return type_is_pointer(parameter->type) ? "pointer" : "scalar";
}

static void describe_parameters(Job *job, const Function *kernel, KernelInfo *info) {
    info->parameter_count = kernel->body.argument_count;
    info->parameters = JOB_ARRAY(job, KernelParameter, info->parameter_count);
    for (uint32_t i = 0; i < info->parameter_count; i++) {
        const Parameter *parameter = &kernel->signature.parameters[i];
        const char *name = parameter->name ? parameter->name : job_format(job, "argument%u", i);
        const char *type = parameter->host_map ? "b8[128]" : parameter_type(parameter->type);
        info->parameters[i] = (KernelParameter){name, type, parameter_role(parameter),
                                                parameter->workspace_bytes, parameter->host_map};
    }
}

/* The verifier has counted the input's parameters, but lowering may have added some. Tensor maps
 * are added only where they fit. */
static void fit_parameters(ModulePrinter *module, const Function *kernel) {
    uint64_t bytes = 0;
    for (uint32_t i = 0; i < kernel->body.argument_count; i++) {
        bool is_map = kernel->signature.parameters[i].host_map;
        unsigned size = is_map ? TENSOR_MAP_BYTES : type_bytes(kernel->body.arguments[i]->type);
        unsigned alignment = is_map ? TENSOR_MAP_ALIGNMENT : size;
        bytes = (bytes + alignment - 1) / alignment * alignment + size;
    }
    if (bytes > LIMIT_PARAMETER_BYTES)
        job_fail(module->job, COMPILE_LIMIT, kernel->signature.location,
                 "with its workspace, the parameters take %llu bytes, over the limit of %u: "
                 "put some in a buffer",
                 (unsigned long long)bytes, LIMIT_PARAMETER_BYTES);
    if (bytes > SMALL_PARAMETER_BYTES && module->version < LARGE_PARAMETER_VERSION)
        module->version = LARGE_PARAMETER_VERSION;
}

static void check_memory(const Printer *printer, const char *kind, uint64_t bytes, uint32_t limit) {
    const Signature *signature = &printer->function->signature;
    if (bytes > limit)
        job_fail(printer->job, COMPILE_OUT_OF_RESOURCES, signature->location,
                 "kernel '%s' needs %llu bytes of %s memory, and %s allows %u; use smaller arrays "
                 "or tiles",
                 signature->name, (unsigned long long)bytes, kind, printer->job->target->name,
                 limit);
}

/* PTX has no pointer types, so a comment tells readers, and ptxsim, what array to pass. */
static void note_pointee(Job *job, Text *out, const Parameter *parameter) {
    Type type = parameter->type;
    bool is_buffer = type->kind == KIND_BUFFER;
    if (parameter->workspace_bytes || !(is_buffer || type_is_pointer(type)))
        return;
    text_add(job, out, " /* points to ");
    text_add(job, out, scalar_infos[is_buffer ? type->scalar : type->pointee].name);
    text_add(job, out, " */");
}

static void print_directive(ModulePrinter *module, const char *name, uint32_t number) {
    if (!number)
        return;
    text_add(module->job, &module->text, name);
    ptx_append_number(module->job, &module->text, number);
}

/* With .blocksareclusters, a launch counts clusters, so launchers need not know of them.
 * Triton's launcher does know, and counts blocks. */
static void print_cluster(ModulePrinter *module, const Signature *signature) {
    if (!signature->cluster_blocks)
        return;
    print_directive(module, "\n.reqnctapercluster ", signature->cluster_blocks);
    text_add(module->job, &module->text, ", 1, 1");
    if (module->job->options.triton.scratch_parameters)
        return;
    text_add(module->job, &module->text, "\n.blocksareclusters");
    if (module->version < CLUSTER_GRID_VERSION)
        module->version = CLUSTER_GRID_VERSION;
}

static void print_kernel(ModulePrinter *module, const Function *kernel, KernelInfo *info) {
    Job *job = module->job;
    const Signature *signature = &kernel->signature;
    info->name = ptx_public_symbol(job, signature->name, signature->location);
    info->source_name = signature->name;
    info->place = job_source_place(job, signature->location);
    info->cooperative = signature->is_cooperative;
    describe_parameters(job, kernel, info);
    fit_parameters(module, kernel);

    Printer printer = print_body(module, kernel);
    uint64_t shared_bytes = printer.shared_bytes + printer.dynamic_shared_bytes;
    check_memory(&printer, "static shared", printer.shared_bytes,
                 target_static_shared_bytes(job->target, job->target->features));
    check_memory(&printer, "shared", shared_bytes, job->target->total_shared_bytes);
    check_memory(&printer, "scratch", printer.scratch_bytes, LIMIT_SCRATCH_BYTES);
    info->shared_bytes = (uint32_t)shared_bytes;
    info->dynamic_shared_bytes = (uint32_t)printer.dynamic_shared_bytes;

    Text *out = &module->text;
    text_add(job, out, ".visible .entry ");
    text_add(job, out, info->name);
    text_add(job, out, "(");
    for (uint32_t i = 0; i < info->parameter_count; i++) {
        text_add(job, out, i ? ",\n\t" : "\n\t");
        if (info->parameters[i].host_map)
            text_format(job, out, ".param .align %u .b8 $parameter%u[%u]", TENSOR_MAP_ALIGNMENT, i,
                        TENSOR_MAP_BYTES);
        else
            declare_named(job, out, info->parameters[i].type, "$parameter", i);
        note_pointee(job, out, &signature->parameters[i]);
    }
    text_add(job, out, ")\n.reqntid ");
    for (unsigned axis = 0; axis < 3; axis++) {
        info->block[axis] = signature->block[axis] ? signature->block[axis] : 1;
        info->grid[axis] = signature->grid[axis];
        text_add(job, out, axis ? ", " : "");
        ptx_append_number(job, out, info->block[axis]);
    }
    info->occupancy.blocks = signature->minimum_blocks;
    info->occupancy.ptx_start = out->size;
    print_directive(module, "\n.minnctapersm ", signature->minimum_blocks);
    info->occupancy.ptx_end = out->size;
    print_directive(module, "\n.maxnreg ", signature->registers);
    print_cluster(module, signature);
    append_body(&printer);
}

void ptx_print_module(Job *job, const Module *module, CompileOutput *output) {
    ModulePrinter printer = {.job = job, .version = job->target->ptx_version};
    text_reserve(job, &printer.text, 4096);
    text_add(job, &printer.text, header_start);
    text_add(job, &printer.text, "0.0\n.target ");
    text_add(job, &printer.text, job->target->name);
    text_add(job, &printer.text, "\n.address_size 64\n\n");
    for (Global *global = module->globals; global; global = global->next) {
        if (global->is_public)
            ptx_define_global(&printer, global);
    }

    uint32_t kernel_count = 0;
    for (const Function *function = module->functions; function; function = function->next)
        kernel_count += function->signature.is_kernel;
    output->kernels = JOB_ARRAY(job, KernelInfo, kernel_count);
    output->kernel_count = 0;
    for (const Function *function = module->functions; function; function = function->next) {
        if (function->signature.is_kernel)
            print_kernel(&printer, function, &output->kernels[output->kernel_count++]);
    }
    ptx_print_files(&printer);

    /* The version is known only now, and always has two digits. */
    char *version = printer.text.data + sizeof(header_start) - 1;
    version[0] = (char)('0' + printer.version / 10);
    version[2] = (char)('0' + printer.version % 10);
    output->ptx = printer.text.data;
    output->ptx_size = printer.text.size;
}
