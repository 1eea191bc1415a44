/* The two commands behind `kiln doctor --gpu` and the stand-in's guard. Only `kiln` runs them. */
#include <signal.h>
#include <unistd.h>

#include "client/lib/system.h"
#include "client/local/local.h"
#include "client/local/self_test/launcher.h"
#include "client/local/self_test/search.h"

/* A kernel takes microseconds. The rest allows for other processes' turns on the GPU. */
#define DEFAULT_KERNEL_DEADLINE_MS 5000

static CUresult print_chips(const Driver *driver) {
    int count = 0;
    CUresult error = driver->cuInit(0);
    if (error == CUDA_ERROR_NO_DEVICE || error == CUDA_ERROR_STUB_LIBRARY)
        return CUDA_SUCCESS;
    if (!error)
        error = driver->cuDeviceGetCount(&count);
    for (int ordinal = 0; !error && ordinal < count; ordinal++) {
        CUdevice device;
        unsigned sm;
        error = driver_find_device(driver, ordinal, &device, &sm);
        if (!error)
            printf("%u ", sm);
    }
    return error;
}

/* `gpus` prints a line with each device's chip, such as "90 90 80", and then one with any error. */
int gpus_command(int argc, char **argv) {
    (void)argc;
    (void)argv;
    signal(SIGALRM, SIG_DFL);
    alarm(DRIVER_DEADLINE_MS / 1000);
    Driver driver;
    const char *problem = driver_load(&driver);
    CUresult error = problem ? CUDA_SUCCESS : print_chips(&driver);
    if (error)
        printf("\nthe CUDA driver reports %s\n", driver_error_name(&driver, error));
    else
        printf("\n%s\n", problem ? problem : "");
    return EXIT_DONE;
}

static Verdict run_self_test(SelfTest *test) {
    const char *timeout = environment_text("KILN_SELF_TEST_TIMEOUT");
    uint64_t *deadline_ms = &test->kernel_deadline_ms;
    if (timeout && (!text_parse_duration(timeout, deadline_ms) || !*deadline_ms))
        return verdict_untested("KILN_SELF_TEST_TIMEOUT must be a duration such as 30s");
    for (int index = 0; index < TEST_KERNEL_COUNT; index++) {
        if (test_kernels[index].needs & ~test->target->features)
            continue;
        test->kernels |= 1u << index;
        const char *problem = reference_prepare(&test->references[index], &test_kernels[index]);
        if (problem)
            return verdict_untested("cannot interpret %s: %s", test_kernels[index].name, problem);
    }
    return search_techniques(test);
}

/* `self-test TARGET KILN` prints the verdict on that target's chip. KILN is that program's path. */
int self_test_command(int argc, char **argv) {
    const Target *target = argc == 3 ? target_find(argv[1]) : NULL;
    if (!target)
        return local_error(EXIT_USAGE, "run the self-test with `kiln doctor --gpu`");
    /* A caller that ignores this signal would keep us from learning how our children ended. */
    signal(SIGCHLD, SIG_DFL);
    SelfTest test = {argv[2], target, DEFAULT_KERNEL_DEADLINE_MS};
    Verdict verdict = run_self_test(&test);
    for (int index = 0; index < TEST_KERNEL_COUNT; index++)
        reference_free(&test.references[index]);
    Writer text = {0};
    verdict_write(&text, &verdict);
    bool is_written = !text.failed && descriptor_write(STDOUT_FILENO, (Span){text.data, text.size});
    writer_free(&text);
    return is_written ? EXIT_DONE : EXIT_OTHER;
}
