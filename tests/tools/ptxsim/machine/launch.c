/* Checks a launch, and sets up and takes down what its blocks share. */
#include "tests/tools/ptxsim/machine/machine.h"

#include <stdlib.h>

#define DEFAULT_MAX_STEPS UINT64_C(500000000)

enum {
    MAX_THREADS = MAX_WARPS * WARP_SIZE,
    MAX_SHARED_BYTES = 227 * 1024,
    MAX_LOCAL_BYTES = 512 * 1024,
    REGISTER_FILE_SIZE = 64 * 1024,
    MAX_REGISTERS = 255,
    REGISTER_STEP = 8,
};

static const char *settle_cluster(Launch *launch) {
    const SimLaunch *request = launch->request;
    const SimKernel *kernel = request->kernel;
    launch->has_explicit_cluster = request->cluster[0] || kernel->required_cluster[0];
    if (kernel->needs_cluster && !launch->has_explicit_cluster)
        return "the kernel has .explicitcluster, so the launch must give a cluster's shape";
    uint64_t blocks = 1;
    for (unsigned axis = 0; axis < 3; axis++) {
        uint32_t required = kernel->required_cluster[axis];
        uint32_t size = request->cluster[0] ? request->cluster[axis] : required ? required : 1;
        if (required && size != required)
            return "the cluster's shape differs from the kernel's .reqnctapercluster";
        blocks *= size;
        if (!blocks || blocks > MAX_CLUSTER_SIZE)
            return "a cluster holds from 1 to 16 blocks";
        uint64_t length = (uint64_t)request->grid[axis] * (kernel->blocks_are_clusters ? size : 1);
        if (length % size || length > INT32_MAX)
            return "the grid must be a whole number of clusters, with under 2^31 blocks on an axis";
        launch->cluster[axis] = size;
        launch->grid[axis] = (uint32_t)length;
    }
    launch->cluster_size = (uint32_t)blocks;
    return NULL;
}

/* For a kernel with setmaxnreg, the assembler takes all the registers that the directives allow. */
static const char *settle_registers(Launch *launch) {
    const Function *function = launch->function;
    const uint32_t *required = function->kernel.required_block;
    uint32_t threads = required[0] * required[1] * required[2];
    threads = (uint32_t)align_up(threads ? threads : function->kernel.max_threads, WARP_SIZE);
    uint32_t count = function->max_registers;
    if (!count && threads)
        count = REGISTER_FILE_SIZE / threads / (function->min_blocks ? function->min_blocks : 1);
    /* A thread that uses all 255 is given 256. */
    count = count >= MAX_REGISTERS ? MAX_REGISTERS + 1 : count;
    launch->initial_registers = count / REGISTER_STEP * REGISTER_STEP;
    /* Each quarter of a multiprocessor has its own registers, so warps count in fours. */
    uint64_t warps = align_up(launch->warp_count, WARPS_PER_GROUP);
    if (launch->module->uses_register_pool &&
        launch->initial_registers * warps * WARP_SIZE > REGISTER_FILE_SIZE)
        return "the block's threads, at .maxnreg each, need over 65536 registers";
    return NULL;
}

static const char *launch_problem(const SimLaunch *request) {
    static const uint32_t MAX_GRID[] = {INT32_MAX, 65535, 65535};
    static const uint32_t MAX_BLOCK[] = {MAX_THREADS, MAX_THREADS, 64};
    const SimKernel *kernel = request->kernel;
    for (unsigned axis = 0; axis < 3; axis++) {
        if (!request->grid[axis] || request->grid[axis] > MAX_GRID[axis])
            return "the grid must be from 1,1,1 to 2147483647,65535,65535";
        if (!request->block[axis] || request->block[axis] > MAX_BLOCK[axis])
            return "the block must be from 1,1,1 to 1024,1024,64";
        if (kernel->required_block[axis] && kernel->required_block[axis] != request->block[axis])
            return "the block size differs from the kernel's .reqntid";
    }
    uint32_t threads = request->block[0] * request->block[1] * request->block[2];
    if (threads > MAX_THREADS)
        return "a block holds at most 1024 threads";
    if (kernel->max_threads && threads > kernel->max_threads)
        return "the block is larger than the kernel's .maxntid";
    if ((uint64_t)kernel->static_shared_bytes + request->dynamic_shared_bytes > MAX_SHARED_BYTES)
        return "no GPU gives a block over 227 KiB of shared memory";
    return NULL;
}

static void end_launch(Launch *launch) {
    for (uint32_t i = 0; i < launch->clusters.count; i++)
        free_cluster(launch->clusters.items[i]);
    SimDevice *device = launch->module->device;
    heap_clear(launch);
    sim_device_unmap(device, launch->parameter_address);
    for (uint32_t i = 0; i < device->regions.count; i++)
        device->regions.items[i].shadow = NULL;
    free(launch->clusters.items);
    free(launch->stamp_nodes.items);
    free(launch->unreleased.items);
    free(launch->forms.items);
    free(launch->variables.items);
    pool_free(&launch->pool);
}

static bool refuse(SimError *error, const char *problem) {
    *error = (SimError){SIM_FAULT_LAUNCH};
    snprintf(error->message, sizeof error->message, "%s", problem);
    return false;
}

bool sim_launch(const SimLaunch *request, SimError *error) {
    const char *problem = launch_problem(request);
    if (problem)
        return refuse(error, problem);
    const SimKernel *kernel = request->kernel;
    Launch launch = {request, kernel->module, (Function *)kernel, error};
    launch.thread_count = request->block[0] * request->block[1] * request->block[2];
    launch.warp_count = (launch.thread_count + WARP_SIZE - 1) / WARP_SIZE;
    problem = settle_cluster(&launch);
    problem = problem ? problem : settle_registers(&launch);
    if (problem)
        return refuse(error, problem);
    launch.max_steps = request->max_steps ? request->max_steps : DEFAULT_MAX_STEPS;
    launch.parameter_address = device_map(kernel->module->device, (void *)request->parameters,
                                          kernel->parameter_bytes, kernel->name, SPACE_PARAM);
    launch.is_strict = request->strict || kernel->module->is_from_kiln;
    lay_out_variables(&launch);
    lay_out_clocks(&launch);
    if (request->counts)
        counts_begin(&launch);
    bool done = launch.local_bytes > MAX_LOCAL_BYTES
                    ? refuse(error, "a thread has at most 512 KiB of local memory")
                    : run_grid(&launch);
    if (done && request->counts)
        counts_print(&launch, request->counts);
    end_launch(&launch);
    return done;
}
