/* Compiles a kernel for the first GPU, and launches it through the CUDA Driver API. */
#include "client/local/gpu.h"

#include <string.h>

#include "client/guard/recall.h"
#include "client/local/compiled.h"
#include "client/local/gpu_arguments.h"
#include "client/local/local.h"
#include "compiler/compilation.h"

typedef struct {
    Driver driver;
    CUdevice device;
    const uint32_t *grid;
    GpuArguments arguments;
} GpuRun;

static int report(const GpuRun *run, const char *action, CUresult error) {
    return local_error(EXIT_OTHER, "cannot %s: the CUDA driver reports %s", action,
                       driver_error_name(&run->driver, error));
}

/* The device's own target where Kiln knows it, or else the newest whose PTX the device can run. */
static const Target *best_target(unsigned sm) {
    const Target *best = NULL;
    for (unsigned index = 0; target_at(index); index++) {
        const Target *target = target_at(index);
        bool portable = !strpbrk(target->name, "af");
        if (target->sm == sm || (portable && target->sm < sm))
            best = target;
    }
    return best;
}

static int load_kernel(const GpuRun *run, const char *ptx, const KernelInfo *kernel,
                       CUfunction *function) {
    char log[2000] = "";
    CUjit_option options[] = {CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
    void *values[] = {log, (void *)(sizeof log - 1)};
    CUmodule module;
    CUresult error = run->driver.cuModuleLoadDataEx(&module, ptx, 2, options, values);
    if (!error)
        error = run->driver.cuModuleGetFunction(function, module, kernel->name);
    if (!error && kernel->dynamic_shared_bytes)
        error = run->driver.cuFuncSetAttribute(*function,
                                               CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                               (int)kernel->dynamic_shared_bytes);
    if (error == CUDA_ERROR_UNSUPPORTED_PTX_VERSION)
        return local_error(EXIT_OTHER, "the CUDA driver is too old for this kernel; update it");
    if (*log)
        local_error(EXIT_OTHER, "%s", log);
    return error ? report(run, "load the kernel", error) : EXIT_DONE;
}

static int start_and_wait(const GpuRun *run, const KernelInfo *kernel, CUfunction function) {
    const uint32_t *grid = run->grid;
    const uint32_t *block = kernel->block;
    uint32_t shared = kernel->dynamic_shared_bytes;
    CUresult error =
        kernel->cooperative
            ? run->driver.cuLaunchCooperativeKernel(function, grid[0], grid[1], grid[2], block[0],
                                                    block[1], block[2], shared, NULL,
                                                    run->arguments.addresses)
            : run->driver.cuLaunchKernel(function, grid[0], grid[1], grid[2], block[0], block[1],
                                         block[2], shared, NULL, run->arguments.addresses, NULL);
    if (error == CUDA_ERROR_INVALID_VALUE || error == CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE)
        return local_error(EXIT_INPUT, "the GPU cannot run %s with so many blocks (%s)",
                           kernel->source_name, driver_error_name(&run->driver, error));
    if (!error)
        error = run->driver.cuCtxSynchronize();
    /* The errors between these two are what a running kernel can cause. */
    if (error >= CUDA_ERROR_ILLEGAL_ADDRESS && error < CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE)
        return local_error(EXIT_INPUT, "%s failed on the GPU with %s; --on interp can say where",
                           kernel->source_name, driver_error_name(&run->driver, error));
    return error ? report(run, "run the kernel", error) : EXIT_DONE;
}

static int run_in_context(GpuRun *run, const char *ptx, const KernelInfo *kernel) {
    CUfunction function = NULL;
    int status = load_kernel(run, ptx, kernel, &function);
    if (status != EXIT_DONE)
        return status;
    CUresult error = gpu_arguments_copy_in(&run->driver, &run->arguments);
    if (error)
        return report(run, "copy an array to the GPU", error);
    error = gpu_arguments_add_workspace(&run->driver, &run->arguments, kernel);
    if (error)
        return report(run, "make the workspace", error);
    error = gpu_arguments_add_maps(&run->driver, &run->arguments, kernel);
    if (error == CUDA_ERROR_INVALID_VALUE)
        return local_error(EXIT_INPUT,
                           "the CUDA driver refuses a tensor map for %s: an address or a stride is "
                           "not aligned as promised; --on interp can say which",
                           kernel->source_name);
    if (error)
        return report(run, "build a tensor map", error);
    status = start_and_wait(run, kernel, function);
    if (status != EXIT_DONE)
        return status;
    error = gpu_arguments_copy_out(&run->driver, &run->arguments);
    return error ? report(run, "copy an array from the GPU", error) : EXIT_DONE;
}

/* Releasing the context frees the module and the arrays with it. */
static int run_on_device(GpuRun *run, const char *ptx, const KernelInfo *kernel) {
    CUresult error = driver_open_device(&run->driver, run->device);
    if (error)
        return report(run, "open the GPU", error);
    int status = run_in_context(run, ptx, kernel);
    run->driver.cuDevicePrimaryCtxRelease_v2(run->device);
    return status;
}

/* What the chip's latest self-test switched off. This runs no new one. */
static Features failed_techniques(unsigned sm) {
    Verdict verdict;
    if (self_test_is_switched_off() || !recall_latest_failure(sm, &verdict) || !verdict.disabled)
        return 0;
    local_error(EXIT_DONE,
                "warning: the self-test switched off %s on sm_%u; kiln doctor --gpu tests again",
                features_text(verdict.disabled).text, sm);
    return verdict.disabled;
}

/* The driver assembles the PTX, so its release decides which forms it is given. */
static AssemblerPromise drivers_assembler(const Driver *driver) {
    int version = 0;
    driver->cuDriverGetVersion(&version);
    return (AssemblerPromise){(uint32_t)version, .for_target_only = true};
}

int gpu_find(Gpu *gpu, CompileOptions *options) {
    const char *problem = driver_load(&gpu->driver);
    unsigned sm = 0;
    CUresult error = problem ? CUDA_SUCCESS : gpu->driver.cuInit(0);
    if (!problem && !error)
        error = driver_find_device(&gpu->driver, 0, &gpu->device, &sm);
    if (problem || error)
        return local_error(EXIT_OTHER, "there is no usable GPU (%s); --on interp needs none",
                           problem ? problem : driver_error_name(&gpu->driver, error));
    const Target *target = best_target(sm);
    if (!target)
        return local_error(EXIT_OTHER, "the GPU is sm_%u, and Kiln needs %s or later", sm,
                           target_at(0)->name);
    options->arch = target->name;
    options->dynamic_shared = true;
    options->assembler = drivers_assembler(&gpu->driver);
    options->disabled_features |= features_refused(target, options->assembler);
    options->disabled_features |= failed_techniques(sm);
    return EXIT_DONE;
}

int gpu_run(const Gpu *gpu, Compilation *compilation, const Launch *launch) {
    GpuRun run = {.driver = gpu->driver, .device = gpu->device};
    /* Lowering rewrites the kernel, so what its signature says is noted first. */
    run.arguments = gpu_arguments_describe(&compilation->job, launch);
    Compiled compiled = compile_launch(compilation, launch);
    run.grid = compiled.grid;
    return run_on_device(&run, compiled.ptx, compiled.kernel);
}
