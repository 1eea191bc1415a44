/* Launches, streams and events. A kernel runs at once, but its fault shows only at a later wait. */
#include "tests/tools/driver/driver.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

struct CUstream_st {
    CUcontext context;
};

struct CUevent_st {
    struct timespec time;
};

static const CUresult FAULTS[] = {
    [SIM_FAULT_PTX] = CUDA_ERROR_LAUNCH_FAILED,
    [SIM_FAULT_LAUNCH] = CUDA_ERROR_INVALID_VALUE,
    [SIM_FAULT_ADDRESS] = CUDA_ERROR_ILLEGAL_ADDRESS,
    [SIM_FAULT_MISALIGNED] = CUDA_ERROR_MISALIGNED_ADDRESS,
    [SIM_FAULT_ASSERT] = CUDA_ERROR_ASSERT,
    [SIM_FAULT_TIMEOUT] = CUDA_ERROR_LAUNCH_TIMEOUT,
    [SIM_FAULT_KERNEL] = CUDA_ERROR_LAUNCH_FAILED,
};

static CUresult simulate(SimLaunch *request, void **arguments) {
    const SimKernel *kernel = request->kernel;
    bool asks_for_required = true;
    for (unsigned axis = 0; axis < 3; axis++)
        asks_for_required &= request->block[axis] == CU_LAUNCH_KERNEL_REQUIRED_BLOCK_DIM;
    if (asks_for_required && kernel->required_block[0] && !getenv("CUDA_TEST_EXACT_BLOCK"))
        memcpy(request->block, kernel->required_block, sizeof request->block);

    char *bytes = allocate(kernel->parameter_bytes, 1);
    for (uint32_t i = 0; i < kernel->parameter_count; i++)
        memcpy(bytes + kernel->parameters[i].offset_bytes, arguments[i],
               kernel->parameters[i].size_bytes);
    request->parameters = bytes;
    SimError error;
    bool done = sim_launch(request, &error);
    free(bytes);
    if (done)
        return CUDA_SUCCESS;
    fprintf(stderr, "test driver: %s, PTX line %u: %s\n", kernel->name, error.line, error.message);
    if (error.fault == SIM_FAULT_LAUNCH)
        return FAULTS[error.fault];
    current_context()->fault = FAULTS[error.fault];
    return CUDA_SUCCESS;
}

static void log_launch(const CUlaunchConfig *config, CUfunction function) {
    const char *path = getenv("CUDA_TEST_LAUNCHES");
    FILE *file = path ? fopen(path, "a") : NULL;
    if (!file)
        return;
    fprintf(file, "\f%s device=%d grid=%u,%u,%u block=%u,%u,%u shared=%u\n%s", function->name,
            current_context()->device, config->gridDimX, config->gridDimY, config->gridDimZ,
            config->blockDimX, config->blockDimY, config->blockDimZ, config->sharedMemBytes,
            function->module->ptx);
    fclose(file);
}

/* A folder gets a file for each kernel. */
static FILE *open_counts(CUfunction function) {
    const char *path = getenv("CUDA_TEST_COUNTS");
    FILE *file = path ? fopen(path, "w") : NULL;
    if (file || !path)
        return file;
    char inner[PATH_MAX];
    snprintf(inner, sizeof inner, "%s/%s.json", path, function->name);
    return fopen(inner, "w");
}

/* Other attributes change nothing on the simulator. */
static CUresult take_cluster(const CUlaunchConfig *config, SimLaunch *request) {
    enum { MAX_PORTABLE_CLUSTER = 8 };
    const uint32_t *shape = request->kernel->required_cluster;
    for (unsigned i = 0; i < config->numAttrs; i++) {
        if (config->attrs[i].id != CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION)
            continue;
        request->cluster[0] = config->attrs[i].value.clusterDim.x;
        request->cluster[1] = config->attrs[i].value.clusterDim.y;
        request->cluster[2] = config->attrs[i].value.clusterDim.z;
        shape = request->cluster;
    }
    bool has_clusters = current_context()->target >= FIRST_TARGET_WITH_CLUSTERS;
    uint64_t blocks = (uint64_t)shape[0] * shape[1] * shape[2];
    return blocks > (has_clusters ? MAX_PORTABLE_CLUSTER : 1) ? CUDA_ERROR_INVALID_CLUSTER_SIZE
                                                              : CUDA_SUCCESS;
}

static CUresult launch(const CUlaunchConfig *config, CUfunction function, void **arguments,
                       void **extra) {
    if (!function)
        return CUDA_ERROR_INVALID_HANDLE;
    if (!function->kernel)
        fprintf(stderr, "test driver: cannot run %s: %s\n", function->name,
                function->module->problem);
    if (!function->kernel || extra)
        return CUDA_ERROR_NOT_SUPPORTED;
    if (config->sharedMemBytes > (unsigned)function->dynamic_shared_limit ||
        (!arguments && function->kernel->parameter_count))
        return CUDA_ERROR_INVALID_VALUE;
    SimLaunch request = {function->kernel,
                         {config->gridDimX, config->gridDimY, config->gridDimZ},
                         {config->blockDimX, config->blockDimY, config->blockDimZ},
                         config->sharedMemBytes,
                         .allow_same_stores = true,
                         .output = stdout};
    const char *seed = getenv("CUDA_TEST_SEED");
    request.seed = seed ? strtoull(seed, NULL, 10) : 0;
    const char *steps = getenv("CUDA_TEST_MAX_STEPS");
    request.max_steps = steps ? strtoull(steps, NULL, 10) : 0;
    request.allow_warpgroup_release = getenv("CUDA_TEST_WARPGROUP_RELEASE") != NULL;
    request.allow_races = getenv("CUDA_TEST_ALLOW_RACES") != NULL;
    request.strict = getenv("CUDA_TEST_STRICT") != NULL;
    CUresult result = take_cluster(config, &request);
    if (result || current_context()->fault)
        return result;
    log_launch(config, function);
    request.counts = open_counts(function);
    result = simulate(&request, arguments);
    if (request.counts)
        fclose(request.counts);
    return result ? result : kernel_fault(function, arguments);
}

EXPORT cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function, void **arguments,
                        void **extra) {
    ENTER(NEEDS_CONTEXT);
    return launch(config, function, arguments, extra);
}

EXPORT cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                      unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                      CUstream stream, void **arguments, void **extra) {
    ENTER(NEEDS_CONTEXT);
    CUlaunchConfig config = {grid_x,  grid_y,  grid_z,       block_x,
                             block_y, block_z, shared_bytes, stream};
    return launch(&config, function, arguments, extra);
}

EXPORT cuLaunchCooperativeKernel(CUfunction function, unsigned grid_x, unsigned grid_y,
                                 unsigned grid_z, unsigned block_x, unsigned block_y,
                                 unsigned block_z, unsigned shared_bytes, CUstream stream,
                                 void **arguments) {
    ENTER(NEEDS_CONTEXT);
    CUlaunchConfig config = {grid_x,  grid_y,  grid_z,       block_x,
                             block_y, block_z, shared_bytes, stream};
    return launch(&config, function, arguments, NULL);
}

/* Handles 0 to 2 name the default streams. */
static bool is_default(CUstream stream) {
    return (uintptr_t)stream <= 2;
}

EXPORT cuStreamCreate(CUstream *stream, unsigned flags) {
    (void)flags;
    ENTER(NEEDS_CONTEXT);
    *stream = allocate(1, sizeof **stream);
    (*stream)->context = current_context();
    return CUDA_SUCCESS;
}

EXPORT cuStreamDestroy_v2(CUstream stream) {
    ENTER(NEEDS_INIT);
    if (is_default(stream))
        return CUDA_ERROR_INVALID_HANDLE;
    free(stream);
    return CUDA_SUCCESS;
}

EXPORT cuStreamGetCtx(CUstream stream, CUcontext *context) {
    ENTER(is_default(stream) ? NEEDS_CONTEXT : NEEDS_INIT);
    *context = is_default(stream) ? current_context() : stream->context;
    return CUDA_SUCCESS;
}

EXPORT cuStreamGetId(CUstream stream, unsigned long long *id) {
    ENTER(NEEDS_INIT);
    *id = (uintptr_t)stream;
    return CUDA_SUCCESS;
}

EXPORT cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status) {
    (void)stream;
    ENTER(NEEDS_INIT);
    *status = 0;
    return CUDA_SUCCESS;
}

EXPORT cuStreamSynchronize(CUstream stream) {
    (void)stream;
    ENTER(NEEDS_CONTEXT);
    return wait_for_device();
}

EXPORT cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
    (void)stream;
    (void)flags;
    ENTER(NEEDS_CONTEXT);
    return event ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}

EXPORT cuEventCreate(CUevent *event, unsigned flags) {
    (void)flags;
    ENTER(NEEDS_CONTEXT);
    *event = allocate(1, sizeof **event);
    return CUDA_SUCCESS;
}

EXPORT cuEventDestroy_v2(CUevent event) {
    ENTER(NEEDS_INIT);
    free(event);
    return CUDA_SUCCESS;
}

EXPORT cuEventRecord(CUevent event, CUstream stream) {
    (void)stream;
    ENTER(NEEDS_CONTEXT);
    clock_gettime(CLOCK_MONOTONIC, &event->time);
    return CUDA_SUCCESS;
}

EXPORT cuEventSynchronize(CUevent event) {
    ENTER(NEEDS_CONTEXT);
    return event ? wait_for_device() : CUDA_ERROR_INVALID_HANDLE;
}

EXPORT cuEventQuery(CUevent event) {
    return cuEventSynchronize(event);
}

EXPORT cuEventElapsedTime_v2(float *milliseconds, CUevent start, CUevent end) {
    ENTER(NEEDS_CONTEXT);
    *milliseconds = (float)(end->time.tv_sec - start->time.tv_sec) * 1e3F +
                    (float)(end->time.tv_nsec - start->time.tv_nsec) * 1e-6F;
    return CUDA_SUCCESS;
}
