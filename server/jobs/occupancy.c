/* Drops a kernel's demand for occupancy where the assembler could meet it only at a loss. */
#include "server/jobs/occupancy.h"

/* With no demand at all, the assembler may still spill for an occupancy of its own choosing. */
static bool is_crowded(const KernelInfo *kernel, const KernelResources *used) {
    return used && kernel->occupancy.blocks != 1 &&
           (used->spill_store_bytes || (used->serialised_wgmma && kernel->occupancy.blocks));
}

bool occupancy_relax(const CompileOutput *output, const Assembly *assembly, Writer *ptx,
                     Writer *log) {
    size_t copied = 0;
    for (uint32_t i = 0; i < output->kernel_count; i++) {
        const KernelInfo *kernel = &output->kernels[i];
        if (!is_crowded(kernel, assembly_find_kernel(assembly, kernel->name)))
            continue;
        writer_append(ptx, output->ptx + copied, kernel->occupancy.ptx_start - copied);
        writer_printf(ptx, "\n.minnctapersm 1");
        copied = kernel->occupancy.ptx_end;
        if (kernel->occupancy.blocks)
            writer_printf(log,
                          "%s: the occupancy hint is dropped, since %u blocks leave the assembler "
                          "too few registers\n",
                          kernel->source_name, kernel->occupancy.blocks);
    }
    if (!copied)
        return false;
    writer_append(ptx, output->ptx + copied, output->ptx_size - copied);
    return true;
}
