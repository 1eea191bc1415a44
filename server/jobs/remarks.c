/* Gathers remarks, and writes each both as a map and as a line of text. */
#include "server/jobs/remarks.h"

#include "server/assembler/targets.h"

#include <stdarg.h>
#include <stdio.h>

#define MESSAGE_BYTES 512

typedef struct {
    Writer *result;
    Writer *report;
    const RemarkSources *sources;
} Remarks;

static void add_line(Writer *report, const CompileRemark *remark) {
    const SourcePlace *place = &remark->place;
    if (place->line)
        writer_printf(report, "%s:%u:%u: ", place->file ? place->file : "input", place->line,
                      place->column);
    else
        writer_printf(report, "%s: ", remark->kernel);
    writer_printf(report, "remark: %s\n", remark->message);
}

static void put_remark(const Remarks *remarks, const CompileRemark *remark) {
    const SourcePlace *place = &remark->place;
    put_map(remarks->result, NULL);
    put_text(remarks->result, "name", remark->name);
    put_text(remarks->result, "kernel", remark->kernel);
    put_text(remarks->result, "message", remark->message);
    if (place->line) {
        put_text(remarks->result, "file", place->file);
        put_uint(remarks->result, "line", place->line);
        put_uint(remarks->result, "column", place->column);
    }
    put_end(remarks->result);
    if (remarks->report)
        add_line(remarks->report, remark);
}

__attribute__((format(printf, 4, 5))) static void remark_on_kernel(const Remarks *remarks,
                                                                   const KernelInfo *kernel,
                                                                   const char *name,
                                                                   const char *format, ...) {
    char message[MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    const char *kernel_name = kernel->source_name ? kernel->source_name : kernel->name;
    put_remark(remarks, &(CompileRemark){name, kernel_name, message, kernel->place});
}

static void remark_on_resources(const Remarks *remarks, const KernelInfo *kernel,
                                const KernelResources *used) {
    if (used->spill_store_bytes || used->spill_load_bytes)
        remark_on_kernel(remarks, kernel, "Spills",
                         "the kernel spills registers to local memory: %u bytes stored and %u "
                         "loaded, with %u registers a thread; use smaller tiles, keep fewer values "
                         "alive at once, or lower the occupancy hint",
                         used->spill_store_bytes, used->spill_load_bytes, used->registers);
    if (used->stack_bytes)
        remark_on_kernel(remarks, kernel, "StackFrame",
                         "the kernel has a stack frame of %u bytes a thread in local memory, for "
                         "spills, tiles or arrays that registers cannot hold, or the arguments of "
                         "print; use smaller tiles, constant indices, or no print",
                         used->stack_bytes);
    if (used->serialised_wgmma)
        remark_on_kernel(remarks, kernel, "SerialisedWgmma",
                         "the kernel runs its wgmma instructions one at a time, due to %.200s; use "
                         "smaller tiles, lower the occupancy hint, or remove print",
                         used->serialised_wgmma);
}

/* The techniques that only an `a` target has are all about shared memory. */
static void remark_on_portability(const Remarks *remarks, const KernelInfo *kernel) {
    const Target *target = remarks->sources->target;
    const Target *best = target_of_chip(target->sm);
    Features gained = best->features & ~target->features;
    if (!gained || !kernel->shared_bytes)
        return;
    const char *products = gained & FEATURE_TCGEN05 ? "tcgen05, " : "";
    if (gained & FEATURE_WGMMA)
        products = "wgmma, ";
    remark_on_kernel(
        remarks, kernel, "PortableTarget",
        "%s stays portable to later chips; %s, for this chip alone, would allow %s%s%u "
        "KiB of static shared memory in place of %u, for deeper pipelines",
        target->name, best->name, products, gained & FEATURE_TMA ? "TMA and " : "",
        target_static_shared_bytes(best, best->features) >> 10,
        target_static_shared_bytes(target, target->features) >> 10);
}

static void remark_on_faults(const Remarks *remarks, const KernelInfo *kernel) {
    AssemblerPromise used = {remarks->sources->assembler_release, .for_target_only = true};
    for (Fault fault = 0; fault < FAULT_COUNT; fault++) {
        const FaultInfo *info = fault_info(fault);
        if (info->remedy == REMEDY_NONE && fault_may_strike(fault, remarks->sources->target, used))
            remark_on_kernel(remarks, kernel, "AssemblerFault",
                             "with the assembler of CUDA %u.%u, %s, and no safe form is known; "
                             "give the server one of %u.%u or later",
                             RELEASE_MAJOR(used.release), RELEASE_MINOR(used.release),
                             info->symptom, RELEASE_MAJOR(info->fixed_in),
                             RELEASE_MINOR(info->fixed_in));
    }
    if (kernel->shared_bytes && features_refused(remarks->sources->target, used))
        remark_on_kernel(remarks, kernel, "AssemblerFault",
                         "the assembler of CUDA %u.%u allows only %u KiB of static shared memory; "
                         "for deeper pipelines, give the server one of %u.%u or later",
                         RELEASE_MAJOR(used.release), RELEASE_MINOR(used.release),
                         PORTABLE_SHARED_BYTES >> 10, RELEASE_MAJOR(LARGE_SHARED_RELEASE),
                         RELEASE_MINOR(LARGE_SHARED_RELEASE));
}

void remarks_put(Writer *result, Writer *report, const RemarkSources *sources) {
    const CompileOutput *output = sources->output;
    Remarks remarks = {result, report, sources};
    put_array(result, "remarks");
    for (uint32_t i = 0; i < output->remark_count; i++)
        put_remark(&remarks, &output->remarks[i]);
    for (uint32_t i = 0; i < output->kernel_count; i++) {
        const KernelInfo *kernel = &output->kernels[i];
        const KernelResources *used = assembly_find_kernel(sources->assembly, kernel->name);
        if (used)
            remark_on_resources(&remarks, kernel, used);
        if (sources->target)
            remark_on_portability(&remarks, kernel);
        if (sources->target && used)
            remark_on_faults(&remarks, kernel);
    }
    put_end(result);
}
