/* Assembling and loading through the CUDA Driver API. libcuda.so.1 is loaded at run time, and the
 * little of its interface that is used is declared here, so that building needs no CUDA. */
#include "compiler/target.h"
#include "server/assembler/child/child.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#define DEVICE_LIMIT 64
#define LOG_BYTES (1u << 20)

enum {
    CUDA_SUCCESS = 0,
    CUDA_ERROR_NO_DEVICE = 100,
    CUDA_ERROR_INVALID_IMAGE = 200,
    CUDA_ERROR_NO_BINARY_FOR_GPU = 209,
    CUDA_ERROR_INVALID_PTX = 218,
    CUDA_ERROR_UNSUPPORTED_PTX_VERSION = 222,
    CUDA_ERROR_INVALID_SOURCE = 300,
    CUDA_ERROR_SHARED_OBJECT_SYMBOL_NOT_FOUND = 302,
    CUDA_ERROR_NOT_FOUND = 500,
};
enum { DEVICE_COMPUTE_MODE = 20, DEVICE_MAJOR = 75, DEVICE_MINOR = 76 };
enum { FUNCTION_SHARED_BYTES = 1, FUNCTION_LOCAL_BYTES = 3, FUNCTION_REGISTERS = 4 };
enum {
    JIT_INFO_LOG = 3,
    JIT_INFO_LOG_BYTES = 4,
    JIT_ERROR_LOG = 5,
    JIT_ERROR_LOG_BYTES = 6,
    JIT_OPTIMIZATION_LEVEL = 7,
    JIT_TARGET = 9,
    JIT_LOG_VERBOSE = 12,
    JIT_GENERATE_LINE_INFO = 13,
};
enum { JIT_INPUT_PTX = 1, TARGET_CHIP_BASE = 0x10000, TARGET_FAMILY_BASE = 0x20000 };

/* X(symbol, parameters) */
#define DRIVER_FUNCTIONS(X)                                                                     \
    X(cuInit, (unsigned flags))                                                                 \
    X(cuDriverGetVersion, (int *release))                                                       \
    X(cuGetErrorName, (int error, const char **name))                                           \
    X(cuDeviceGetCount, (int *count))                                                           \
    X(cuDeviceGet, (int *device, int ordinal))                                                  \
    X(cuDeviceGetAttribute, (int *value, int attribute, int device))                            \
    X(cuDevicePrimaryCtxRetain, (void **context, int device))                                   \
    X(cuCtxSetCurrent, (void *context))                                                         \
    X(cuLinkCreate_v2, (unsigned count, int *options, void **values, void **link))              \
    X(cuLinkAddData_v2, (void *link, int type, const void *data, size_t size, const char *name, \
                         unsigned count, int *options, void **values))                          \
    X(cuLinkComplete, (void *link, void **cubin, size_t *size))                                 \
    X(cuLinkDestroy, (void *link))                                                              \
    X(cuModuleLoadData, (void **module, const void *image))                                     \
    X(cuModuleGetFunction, (void **function, void *module, const char *name))                   \
    X(cuModuleUnload, (void *module))                                                           \
    X(cuFuncGetAttribute, (int *value, int attribute, void *function))

typedef struct {
    int handle;
    uint32_t target; /* 0 if it admits one process at a time, which must be left to the user */
    void *context;   /* made at the first use, since each takes memory on the device */
} Device;

static struct {
#define X(symbol, parameters) int(*symbol) parameters;
    DRIVER_FUNCTIONS(X)
#undef X
    const char *path;
    char failure[512];
    Device devices[DEVICE_LIMIT];
    int device_count;
} driver;

static bool find_symbol(void *library, const char *name, void *function) {
    void *address = dlsym(library, name);
    memcpy(function, &address, sizeof address);
    return address != NULL;
}

static const char *prepare(const char *program) {
    (void)program;
    void *library = dlopen("libcuda.so.1", RTLD_NOW);
    bool complete = library != NULL;
#define X(symbol, parameters) complete = complete && find_symbol(library, #symbol, &driver.symbol);
    DRIVER_FUNCTIONS(X)
#undef X
    Dl_info found;
    if (complete && dladdr(dlsym(library, "cuInit"), &found))
        driver.path = realpath(found.dli_fname, NULL);
    if (!driver.path)
        snprintf(driver.failure, sizeof driver.failure, "no CUDA driver: %s",
                 complete ? "its file cannot be found" : dlerror());
    return driver.path;
}

static const char *error_text(int error) {
    static char number[32];
    const char *name = NULL;
    snprintf(number, sizeof number, "error %d", error);
    return driver.cuGetErrorName(error, &name) == CUDA_SUCCESS && name ? name : number;
}

static void put_failure(Writer *reply, int error) {
    char message[256];
    snprintf(message, sizeof message, "the CUDA driver reports %s", error_text(error));
    put_text(reply, "failure", message);
}

static int find_devices(void) {
    int count = 0;
    int error = driver.cuInit(0);
    if (error == CUDA_SUCCESS)
        error = driver.cuDeviceGetCount(&count);
    count = count < DEVICE_LIMIT ? count : DEVICE_LIMIT;
    for (int i = 0; error == CUDA_SUCCESS && i < count; i++) {
        Device *device = &driver.devices[i];
        int major = 0;
        int minor = 0;
        int mode = 0;
        error = driver.cuDeviceGet(&device->handle, i);
        if (error == CUDA_SUCCESS)
            error = driver.cuDeviceGetAttribute(&major, DEVICE_MAJOR, device->handle);
        if (error == CUDA_SUCCESS)
            error = driver.cuDeviceGetAttribute(&minor, DEVICE_MINOR, device->handle);
        if (error == CUDA_SUCCESS)
            error = driver.cuDeviceGetAttribute(&mode, DEVICE_COMPUTE_MODE, device->handle);
        device->target = mode ? 0 : (uint32_t)(major * 10 + minor);
    }
    if (error != CUDA_SUCCESS)
        return error;
    driver.device_count = count;
    return count > 0 ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

static bool start(Writer *reply) {
    if (!driver.path) {
        put_text(reply, "failure", driver.failure);
        return false;
    }
    int error = driver.device_count > 0 ? CUDA_SUCCESS : find_devices();
    if (error != CUDA_SUCCESS)
        put_failure(reply, error);
    return error == CUDA_SUCCESS;
}

/* Makes a device of the target current, or failing that the first. */
static bool enter_device(TargetName target, Writer *reply) {
    if (!start(reply))
        return false;
    Device *device = &driver.devices[0];
    for (int i = driver.device_count - 1; i >= 0; i--) {
        if (driver.devices[i].target == target.sm)
            device = &driver.devices[i];
    }
    int error = device->context ? CUDA_SUCCESS
                                : driver.cuDevicePrimaryCtxRetain(&device->context, device->handle);
    if (error == CUDA_SUCCESS)
        error = driver.cuCtxSetCurrent(device->context);
    if (error != CUDA_SUCCESS)
        put_failure(reply, error);
    return error == CUDA_SUCCESS;
}

static void describe(const ChildTask *task, Writer *reply) {
    (void)task;
    if (!start(reply))
        return;
    int release = 0;
    driver.cuDriverGetVersion(&release);
    put_uint(reply, "release", (uint64_t)release);
    put_bytes(reply, "path", driver.path, strlen(driver.path));
    put_array(reply, "devices");
    for (int i = 0; i < driver.device_count; i++)
        put_uint(reply, NULL, driver.devices[i].target);
    put_end(reply);
}

/* What follows `name` in the argument that starts with it, or null. */
static const char *flag_value(const ChildTask *task, const char *name) {
    for (size_t i = 0; i < task->argument_count; i++) {
        if (strncmp(task->arguments[i], name, strlen(name)) == 0)
            return task->arguments[i] + strlen(name);
    }
    return NULL;
}

static TargetName target_of(const ChildTask *task) {
    TargetName target = {0};
    target_parse(flag_value(task, "--gpu-name="), &target);
    return target;
}

/* Other errors are the machine's, and say nothing about the kernel. */
static bool blames_input(int error) {
    return error == CUDA_ERROR_INVALID_IMAGE || error == CUDA_ERROR_NO_BINARY_FOR_GPU ||
           error == CUDA_ERROR_INVALID_PTX || error == CUDA_ERROR_UNSUPPORTED_PTX_VERSION ||
           error == CUDA_ERROR_INVALID_SOURCE || error == CUDA_ERROR_NOT_FOUND ||
           error == CUDA_ERROR_SHARED_OBJECT_SYMBOL_NOT_FOUND;
}

static void put_verdict(Writer *reply, int error, const char *error_log, const char *info_log) {
    if (error != CUDA_SUCCESS && !blames_input(error) && !*error_log) {
        put_failure(reply, error);
        return;
    }
    Writer log = {0};
    writer_printf(&log, "%s%s%s%s", error_log, *error_log ? "\n" : "", info_log,
                  *info_log ? "\n" : "");
    if (error != CUDA_SUCCESS)
        writer_printf(&log, "the CUDA driver reports %s\n", error_text(error));
    put_uint(reply, "status", error != CUDA_SUCCESS);
    put_bytes(reply, "stderr", log.data, log.size);
    writer_free(&log);
}

static void *number_option(uintptr_t number) {
    return (void *)number;
}

static void assemble(const ChildTask *task, Writer *reply) {
    TargetName target = target_of(task);
    if (!enter_device(target, reply))
        return;
    static char info_log[LOG_BYTES];
    static char error_log[LOG_BYTES];
    info_log[0] = '\0';
    error_log[0] = '\0';
    const char *level = flag_value(task, "--opt-level=");
    unsigned base = target.suffix == 'a'   ? TARGET_CHIP_BASE
                    : target.suffix == 'f' ? TARGET_FAMILY_BASE
                                           : 0;
    int options[] = {
        JIT_INFO_LOG, JIT_INFO_LOG_BYTES, JIT_ERROR_LOG,          JIT_ERROR_LOG_BYTES,
        JIT_TARGET,   JIT_LOG_VERBOSE,    JIT_OPTIMIZATION_LEVEL, JIT_GENERATE_LINE_INFO};
    void *values[] = {
        info_log,
        number_option(LOG_BYTES - 1),
        error_log,
        number_option(LOG_BYTES - 1),
        number_option(base + target.sm),
        number_option(1),
        number_option(level ? strtoul(level, NULL, 10) : 3),
        number_option(flag_value(task, "--generate-line-info") != NULL),
    };
    void *link = NULL;
    void *cubin = NULL;
    size_t size = 0;
    int error = driver.cuLinkCreate_v2(sizeof options / sizeof *options, options, values, &link);
    if (error == CUDA_SUCCESS)
        error = driver.cuLinkAddData_v2(link, JIT_INPUT_PTX, task->source.data,
                                        task->source.size + 1, CHILD_PTX_NAME, 0, NULL, NULL);
    if (error == CUDA_SUCCESS)
        error = driver.cuLinkComplete(link, &cubin, &size);
    if (error == CUDA_SUCCESS)
        put_bytes(reply, "output", cubin, size);
    put_verdict(reply, error, error_log, info_log);
    if (link)
        driver.cuLinkDestroy(link);
}

static int put_kernel(Writer *reply, void *module, const char *name) {
    static const struct {
        const char *key;
        int attribute;
    } wanted[] = {
        {"registers", FUNCTION_REGISTERS},
        {"shared_bytes", FUNCTION_SHARED_BYTES},
        {"stack_bytes", FUNCTION_LOCAL_BYTES},
    };
    void *function;
    int error = driver.cuModuleGetFunction(&function, module, name);
    put_map(reply, NULL);
    for (size_t i = 0; error == CUDA_SUCCESS && i < sizeof wanted / sizeof *wanted; i++) {
        int value = 0;
        error = driver.cuFuncGetAttribute(&value, wanted[i].attribute, function);
        put_uint(reply, wanted[i].key, (uint64_t)value);
    }
    put_end(reply);
    return error;
}

/* The arguments are the target's flag, then the kernels. */
static void load(const ChildTask *task, Writer *reply) {
    if (!enter_device(target_of(task), reply))
        return;
    void *module;
    int error = driver.cuModuleLoadData(&module, task->source.data);
    if (error == CUDA_SUCCESS) {
        put_array(reply, "kernels");
        for (size_t i = 1; error == CUDA_SUCCESS && i < task->argument_count; i++)
            error = put_kernel(reply, module, task->arguments[i]);
        put_end(reply);
        driver.cuModuleUnload(module);
    }
    put_verdict(reply, error, "", "");
}

const Backend driver_backend = {"driver", prepare,           describe,           assemble,
                                load,     .takes_ptx = true, .needs_files = true};
