/* Joins compiling to launching, and finds which kernels a technique affects. */
#include "client/local/self_test/trial.h"

#include "client/local/self_test/launcher.h"

#define CONTROL_KERNEL 0

/* Compiles here, and not through the stand-in. Null on failure. The caller destroys it. */
static Compilation *lower(const SelfTest *test, int index, Features disabled) {
    CompileOptions options = {.arch = test->target->name,
                              .opt_level = 3,
                              .disabled_features = disabled,
                              .host_maps = test_kernels[index].has_host_maps};
    /* The stand-in's assembler may allow any technique. The driver's is unknown. */
    options.assembler.release = options.host_maps ? 0 : FAULTLESS_RELEASE;
    const char *source = test_kernels[index].source;
    Compilation *compilation = compilation_create(&options);
    if (!compilation || (compilation_read(compilation, NULL, source, strlen(source)) &&
                         compilation_lower(compilation)))
        return compilation;
    compilation_destroy(compilation);
    return NULL;
}

static bool has_same_code(const SelfTest *test, int index, Features disabled, Features other) {
    Compilation *first = lower(test, index, disabled);
    Compilation *second = lower(test, index, other);
    bool is_same = first && second &&
                   strcmp(compilation_output(first)->ptx, compilation_output(second)->ptx) == 0;
    compilation_destroy(first);
    compilation_destroy(second);
    return is_same;
}

KernelSet trial_changed_kernels(const SelfTest *test, Features disabled, Features other) {
    KernelSet changed = 0;
    for (int index = 0; index < TEST_KERNEL_COUNT; index++) {
        if ((test->kernels & 1u << index) && !has_same_code(test, index, disabled, other))
            changed |= 1u << index;
    }
    return changed;
}

static bool has_other_cubin(const SelfTest *test, int index, Features disabled) {
    Writer with[TEST_KERNEL_COUNT] = {0};
    Writer without[TEST_KERNEL_COUNT] = {0};
    unsigned sm = test->target->sm;
    bool differs =
        cubins_compile(test->kiln, sm, 0, 1u << index, with).kind == OUTCOME_PASSED &&
        cubins_compile(test->kiln, sm, disabled, 1u << index, without).kind == OUTCOME_PASSED &&
        (with[index].size != without[index].size ||
         memcmp(with[index].data, without[index].data, with[index].size) != 0);
    writer_free(&with[index]);
    writer_free(&without[index]);
    return differs;
}

/* Comparing PTX made here is quick, and spares the assembler the kernels that cannot differ. */
bool trial_uses(const SelfTest *test, Features feature, KernelSet kernels) {
    for (int index = 0; index < TEST_KERNEL_COUNT; index++) {
        if ((kernels & 1u << index) && !has_same_code(test, index, 0, feature) &&
            (feature == FEATURE_HOST_MAPS || has_other_cubin(test, index, feature)))
            return true;
    }
    return false;
}

/* The stand-in never uses maps from the host, so those kernels are compiled here. */
static KernelSet kernels_with_host_maps(const SelfTest *test, Features disabled) {
    KernelSet kernels = 0;
    for (int index = 0; index < TEST_KERNEL_COUNT; index++)
        kernels |= (KernelSet)test_kernels[index].has_host_maps << index;
    return target_features(test->target, disabled) & FEATURE_HOST_MAPS ? kernels : 0;
}

static Outcome compile_and_launch(const SelfTest *test, Features disabled, KernelSet kernels,
                                  uint32_t threads) {
    Writer cubins[TEST_KERNEL_COUNT] = {0};
    Compilation *compilations[TEST_KERNEL_COUNT] = {0};
    TestLaunch launches[TEST_KERNEL_COUNT];
    size_t count = 0;
    KernelSet local = kernels & kernels_with_host_maps(test, disabled);
    Outcome outcome =
        cubins_compile(test->kiln, test->target->sm, disabled, kernels & ~local, cubins);
    for (int index = 0; index < TEST_KERNEL_COUNT; index++) {
        const Reference *reference = &test->references[index];
        if (kernels & ~local & 1u << index)
            launches[count++] = (TestLaunch){reference, cubins[index].data, threads};
        if (!(local & 1u << index))
            continue;
        compilations[index] = lower(test, index, disabled);
        const CompileOutput *output =
            compilations[index] ? compilation_output(compilations[index]) : NULL;
        if (output)
            launches[count++] = (TestLaunch){reference, output->ptx, threads, output->kernels};
        else
            outcome = outcome_of(OUTCOME_FAILED, reference->kernel, "did not compile");
    }
    if (outcome.kind == OUTCOME_PASSED)
        outcome = launcher_run(test->target->sm, launches, count, test->kernel_deadline_ms);
    for (int index = 0; index < TEST_KERNEL_COUNT; index++) {
        writer_free(&cubins[index]);
        compilation_destroy(compilations[index]);
    }
    return outcome;
}

Outcome trial_run_control(const SelfTest *test) {
    Compilation *compilation = lower(test, CONTROL_KERNEL, 0);
    if (!compilation)
        return outcome_of(OUTCOME_UNAVAILABLE, NULL, "out of memory");
    uint32_t threads = compilation_output(compilation)->kernels[0].block[0];
    compilation_destroy(compilation);
    return compile_and_launch(test, 0, 1u << CONTROL_KERNEL, threads);
}

Outcome trial_run(const SelfTest *test, Features disabled, KernelSet kernels) {
    Outcome outcome = compile_and_launch(test, disabled, kernels, 1);
    if (outcome.kind != OUTCOME_HUNG)
        return outcome;
    Outcome control = trial_run_control(test);
    if (control.kind == OUTCOME_HUNG)
        return outcome_of(OUTCOME_UNAVAILABLE, NULL, "the GPU is too busy to run a tiny kernel");
    return control.kind == OUTCOME_UNAVAILABLE ? control : outcome;
}
