/* Makes a self-test kernel's inputs, interprets it, and compares a GPU's results with that. */
#include "client/local/self_test/reference.h"

#include <stdio.h>

#include "compiler/compilation.h"
#include "compiler/evaluate/evaluate.h"

enum { LARGEST_INPUT = 3, PARAMETER_COUNT = TEST_ARRAY_COUNT + 3 };

/* Room for a matrix of any two of the sizes, and one more row in which a stray store would show. */
static size_t array_length(const TestKernel *kernel) {
    size_t longest = 0;
    for (int axis = 0; axis < 3; axis++) {
        size_t length = (size_t)(kernel->sizes[axis] + 1) * (kernel->sizes[(axis + 1) % 3] + 1);
        longest = length > longest ? length : longest;
    }
    return longest;
}

static uint64_t input_bits(Type element, int value) {
    if (element->scalar == SCALAR_F8E8M0)
        value = value < 0 ? 1 : 2;
    return type_is_float(element) ? float_from_double(element, value, ROUNDING_NEAREST_EVEN)
                                  : (uint64_t)value;
}

/* Whole numbers from -LARGEST_INPUT to LARGEST_INPUT, or scales of 1 and 2, the same on every run.
 */
static void fill(char *array, size_t length, Type element, uint32_t *random) {
    uint64_t choices[2 * LARGEST_INPUT + 1];
    for (int value = -LARGEST_INPUT; value <= LARGEST_INPUT; value++)
        choices[value + LARGEST_INPUT] = input_bits(element, value);
    unsigned width = type_bytes(element);
    for (size_t index = 0; index < length; index++) {
        *random = *random * 1664525 + 1013904223;
        memcpy(array + index * width, &choices[(*random >> 16) % COUNT_OF(choices)], width);
    }
}

static LaunchArgument *make_arguments(Job *job, Reference *reference, const Function *function) {
    LaunchArgument *values = JOB_ARRAY(job, LaunchArgument, PARAMETER_COUNT);
    size_t length = array_length(reference->kernel);
    uint32_t random = 1;
    for (int index = 0; index < TEST_ARRAY_COUNT; index++) {
        Type element = type_pointee(function->signature.parameters[index].type);
        size_t size_bytes = length * type_bytes(element);
        reference->elements[index] = element;
        reference->inputs[index] = job_allocate(job, size_bytes, 1);
        fill(reference->inputs[index], length, element, &random);
        values[index].data = job_copy(job, reference->inputs[index], size_bytes, 1);
        values[index].size_bytes = size_bytes;
    }
    for (int axis = 0; axis < 3; axis++)
        values[TEST_ARRAY_COUNT + axis].bits = reference->kernel->sizes[axis];
    return values;
}

static bool interpret_kernel(Reference *reference) {
    Job *job = &reference->compilation->job;
    if (setjmp(job->escape))
        return false;
    const Module *module = reference->compilation->module;
    const uint32_t *grid = reference->kernel->grid;
    LaunchArgument *values = make_arguments(job, reference, module->functions);
    Launch launch = {module->functions, {grid[0], grid[1], 1}, values, .allow_races = true};
    interpret(job, module, &launch);
    for (int index = 0; index < TEST_ARRAY_COUNT; index++)
        reference->expected[index] = job_copy(job, values[index].data, values[index].size_bytes, 1);
    reference->arguments = gpu_arguments_describe(job, &launch);
    return true;
}

const char *reference_prepare(Reference *reference, const TestKernel *kernel) {
    *reference = (Reference){kernel, compilation_create(&(CompileOptions){0})};
    if (!reference->compilation)
        return "out of memory";
    bool is_ready =
        compilation_read(reference->compilation, NULL, kernel->source, strlen(kernel->source)) &&
        interpret_kernel(reference);
    return is_ready ? NULL : compilation_error(reference->compilation)->message;
}

void reference_free(Reference *reference) {
    compilation_destroy(reference->compilation);
}

void reference_reset(const Reference *reference) {
    for (int index = 0; index < TEST_ARRAY_COUNT; index++) {
        const LaunchArgument *array = &reference->arguments.launch.arguments[index];
        memcpy(array->data, reference->inputs[index], array->size_bytes);
    }
}

static double element_at(const char *array, Type element, size_t index) {
    uint64_t bits = 0;
    memcpy(&bits, array + index * type_bytes(element), type_bytes(element));
    return type_is_float(element) ? float_to_double(element, bits)
                                  : (double)bits_sign_extend(bits, type_bits(element));
}

/* Compares values and not bits, because the sign of a zero sum depends on the order of its terms.
 */
bool reference_matches(const Reference *reference, char *difference, size_t size) {
    for (int number = 0; number < TEST_ARRAY_COUNT; number++) {
        const LaunchArgument *array = &reference->arguments.launch.arguments[number];
        Type element = reference->elements[number];
        if (memcmp(array->data, reference->expected[number], array->size_bytes) == 0)
            continue;
        for (size_t index = 0; index < array->size_bytes / type_bytes(element); index++) {
            double actual = element_at(array->data, element, index);
            double expected = element_at(reference->expected[number], element, index);
            if (actual != expected) {
                snprintf(difference, size, "%c[%zu] = %.9g instead of %.9g", 'a' + number, index,
                         actual, expected);
                return false;
            }
        }
    }
    return true;
}
