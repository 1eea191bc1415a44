/* Runs kernels on the interpreter and, compiled, on ptxsim, many to one process. For worker.py.
 *
 * Both ways, a number is 8 bytes, and a blob is a number and then that many bytes. A request is
 * read by read_request. Each of the three stages answers with a blob that says what went wrong,
 * which ends the reply, or with an empty one and then its results. */
#include <stdlib.h>

#include "compiler/compilation.h"
#include "compiler/formats/datum.h"
#include "compiler/interpreter/interpreter.h"
#include "protocol/host_map.h"
#include "tests/tools/ptxsim/ptxsim.h"
#include "tests/tools/ptxsim/tensor_map.h"

#define MAX_PARAMETER_BYTES 32768

typedef struct {
    char *data; /* terminated */
    size_t size;
} Blob;

typedef struct {
    Blob number; /* as text; empty for an array */
    uint64_t array;
    uint64_t offset_bytes;
} Argument;

typedef struct {
    CompileOptions options;
    uint64_t schedule;
    Blob source;
    Blob *arrays;
    uint64_t array_count;
    Argument *arguments;
    uint64_t argument_count;
    LaunchArgument *values;
} Request;

static void read_bytes(void *bytes, size_t size) {
    if (fread(bytes, 1, size, stdin) != size)
        exit(EXIT_FAILURE);
}

static uint64_t read_number(void) {
    uint64_t number;
    read_bytes(&number, sizeof number);
    return number;
}

static Blob read_blob(Job *job) {
    size_t size = read_number();
    Blob blob = {job_allocate(job, size + 1, 1), size};
    read_bytes(blob.data, size);
    return blob;
}

static void write_blob(const void *bytes, uint64_t size) {
    fwrite(&size, sizeof size, 1, stdout);
    fwrite(bytes, 1, size, stdout);
}

/* Ends a stage, and returns whether it passed. The flush tells a crash's stage. */
static bool answer(const char *problem) {
    write_blob(problem, strlen(problem));
    fflush(stdout);
    return !*problem;
}

static void read_request(Job *job, Request *request) {
    CompileOptions *options = &request->options;
    options->arch = read_blob(job).data;
    if (features_parse(read_blob(job).data, &options->disabled_features))
        job_fail(job, COMPILE_INTERNAL, (Location){0}, "an unknown technique is disabled");
    options->opt_level = (uint8_t)read_number();
    options->dynamic_shared = read_number();
    options->workspace = read_number();
    options->host_maps = read_number();
    options->has_fixed_grid = read_number();
    options->remarks = read_number();
    options->assembler.release = (uint32_t)read_number();
    request->schedule = read_number();
    for (unsigned axis = 0; axis < 3; axis++)
        options->fixed_grid[axis] = (uint32_t)read_number();
    request->source = read_blob(job);
    request->array_count = read_number();
    request->arrays = JOB_ARRAY(job, Blob, request->array_count);
    for (uint64_t index = 0; index < request->array_count; index++)
        request->arrays[index] = read_blob(job);
    request->argument_count = read_number();
    request->arguments = JOB_ARRAY(job, Argument, request->argument_count);
    for (uint64_t index = 0; index < request->argument_count; index++) {
        request->arguments[index].number = read_blob(job);
        request->arguments[index].array = read_number();
        request->arguments[index].offset_bytes = read_number();
    }
}

static bool answer_failure(const Compilation *compilation) {
    const CompileError *error = compilation_error(compilation);
    char problem[1024];
    snprintf(problem, sizeof problem, "line %u: %s", error->line, error->message);
    return answer(problem);
}

static void bind(Job *job, const Function *kernel, Request *request, const Blob *arrays) {
    if (kernel->body.argument_count != request->argument_count)
        job_fail(job, COMPILE_INVALID_INPUT, 0, "the number of arguments is wrong");
    request->values = JOB_ARRAY(job, LaunchArgument, request->argument_count);
    for (uint64_t index = 0; index < request->argument_count; index++) {
        const Argument *argument = &request->arguments[index];
        Datum number;
        if (datum_parse_number(span_of(argument->number.data), &number))
            request->values[index].bits =
                literal_to_bits(job, 0, number, kernel->signature.parameters[index].type);
        else
            request->values[index] = (LaunchArgument){
                arrays[argument->array].data, arrays[argument->array].size, argument->offset_bytes};
    }
}

static void write_arrays(const Request *request, const Blob *arrays) {
    for (uint64_t index = 0; index < request->array_count; index++)
        write_blob(arrays[index].data, arrays[index].size);
}

static bool run_interpreter(Compilation *compilation, Request *request) {
    Job *job = &compilation->job;
    if (!compilation_read(compilation, NULL, request->source.data, request->source.size))
        return answer_failure(compilation);
    if (setjmp(job->escape))
        return answer_failure(compilation);
    Blob *copies = job_copy(job, request->arrays, request->array_count, sizeof(Blob));
    for (uint64_t index = 0; index < request->array_count; index++)
        copies[index].data = job_copy(job, copies[index].data, copies[index].size + 1, 1);
    Launch launch = {.kernel = compilation->module->last_function};
    bind(job, launch.kernel, request, copies);
    launch.arguments = request->values;
    memcpy(launch.grid, request->options.fixed_grid, sizeof launch.grid);
    interpret(job, compilation->module, &launch);
    answer("");
    write_arrays(request, copies);
    return true;
}

static bool compile(Compilation *compilation) {
    if (!compilation_lower(compilation))
        return answer_failure(compilation);
    answer("");
    write_blob(compilation->output.ptx, compilation->output.ptx_size);
    uint64_t count = compilation->output.remark_count;
    fwrite(&count, sizeof count, 1, stdout);
    for (uint64_t index = 0; index < count; index++) {
        const char *message = compilation->output.remarks[index].message;
        write_blob(message, strlen(message));
    }
    return fflush(stdout) == 0;
}

static void lay_out_parameters(const Request *request, const Signature *signature,
                               const SimKernel *kernel, const uint64_t *addresses, char *block) {
    const SimParameter *parameter = kernel->parameters;
    for (uint64_t index = 0; index < request->argument_count; index++, parameter++) {
        const LaunchArgument *value = &request->values[index];
        uint64_t bits = value->bits;
        if (value->data)
            bits = addresses[request->arguments[index].array] + value->offset_bytes;
        memcpy(block + parameter->offset_bytes, &bits, parameter->size_bytes);
        Type type = signature->parameters[index].type;
        if (type->kind == KIND_BUFFER) {
            uint64_t length = (value->size_bytes - value->offset_bytes) / type_bytes(type);
            memcpy(block + (++parameter)->offset_bytes, &length, sizeof length);
        }
    }
}

static void pass_workspace(Job *job, SimDevice *device, const KernelInfo *info,
                           const SimKernel *kernel, char *block) {
    for (uint32_t index = 0; index < info->parameter_count; index++) {
        size_t size = info->parameters[index].workspace_bytes;
        if (!size)
            continue;
        uint64_t address =
            sim_device_map(device, job_allocate(job, size, 1), size, "the workspace");
        memcpy(block + kernel->parameters[index].offset_bytes, &address, sizeof address);
    }
}

/* ptxsim numbers the unsigned types of 1, 2, 4 and 8 bytes 0, 1, 2 and 4. */
static SimTensorMap simulated_map(const HostMap *map, const MappedArray *array) {
    SimTensorMap simulated = {.address = array->address,
                              .last_axis = map->rank - 1,
                              .type = map->element_bytes / 2,
                              .swizzle =
                                  map->swizzle_bytes ? __builtin_ctz(map->swizzle_bytes / 16) : 0};
    memcpy(simulated.strides_bytes, array->strides_bytes, sizeof simulated.strides_bytes);
    for (uint32_t axis = 0; axis < map->rank; axis++) {
        simulated.sizes[axis] = (uint32_t)array->extents[axis];
        simulated.box[axis] = map->box[axis];
        simulated.steps[axis] = 1;
    }
    return simulated;
}

static void pass_maps(Job *job, const KernelInfo *info, const SimKernel *kernel, char *block) {
    void **values = JOB_ARRAY(job, void *, info->parameter_count);
    for (uint32_t index = 0; index < info->parameter_count; index++) {
        const HostMap *map = info->parameters[index].host_map;
        MappedArray array;
        values[index] = block + kernel->parameters[index].offset_bytes;
        if (!map || !host_map_resolve(map, values, &array))
            continue;
        SimTensorMap simulated = simulated_map(map, &array);
        memcpy(values[index], &simulated, sizeof simulated);
    }
}

static void simulate(Job *job, const Request *request, const Signature *signature,
                     const CompileOutput *output) {
    uint64_t *addresses = JOB_ARRAY(job, uint64_t, request->array_count);
    char *block = job_allocate(job, MAX_PARAMETER_BYTES, 1);
    SimDevice *device = sim_device_create();
    for (uint64_t index = 0; index < request->array_count; index++)
        addresses[index] = sim_device_map(device, request->arrays[index].data,
                                          request->arrays[index].size, "an array");
    SimError error = {0};
    SimModule *module = sim_module_load(device, output->ptx, output->ptx_size, &error);
    if (module) {
        SimLaunch launch = {.kernel = sim_module_kernel(module, 0),
                            .dynamic_shared_bytes = output->kernels->dynamic_shared_bytes,
                            .parameters = block,
                            .seed = request->schedule,
                            .output = stderr};
        memcpy(launch.grid, request->options.fixed_grid, sizeof launch.grid);
        memcpy(launch.block, output->kernels->block, sizeof launch.block);
        lay_out_parameters(request, signature, launch.kernel, addresses, block);
        pass_workspace(job, device, output->kernels, launch.kernel, block);
        pass_maps(job, output->kernels, launch.kernel, block);
        sim_launch(&launch, &error);
        sim_module_unload(module);
    }
    sim_device_destroy(device);
    if (answer(error.message))
        write_arrays(request, request->arrays);
}

static void serve(Job *memory) {
    Request request = {0};
    if (setjmp(memory->escape))
        exit(EXIT_FAILURE);
    read_request(memory, &request);
    Compilation *compilation = compilation_create(&request.options);
    if (!compilation)
        exit(EXIT_FAILURE);
    if (run_interpreter(compilation, &request) && fflush(stdout) == 0) {
        /* Lowering gives the kernel other parameters. */
        Signature declared = compilation->module->last_function->signature;
        declared.parameters =
            job_copy(memory, declared.parameters, request.argument_count, sizeof(Parameter));
        if (compile(compilation))
            simulate(memory, &request, &declared, compilation_output(compilation));
    }
    compilation_destroy(compilation);
}

int main(void) {
    for (int first; (first = getchar()) != EOF; fflush(stdout)) {
        ungetc(first, stdin);
        Job memory;
        job_init(&memory, &(CompileOptions){0});
        serve(&memory);
        job_release(&memory);
    }
    return EXIT_SUCCESS;
}
