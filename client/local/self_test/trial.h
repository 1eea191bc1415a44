/* One trial compiles some of the self-test's kernels with some techniques off, and launches them.
 */
#ifndef KILN_SELF_TEST_TRIAL_H
#define KILN_SELF_TEST_TRIAL_H

#include "client/local/self_test/cubins.h"
#include "client/local/self_test/reference.h"

typedef struct {
    const char *kiln; /* that program's path */
    const Target *target;
    uint64_t kernel_deadline_ms;
    KernelSet kernels; /* those for this chip */
    Reference references[TEST_KERNEL_COUNT];
} SelfTest;

/* A hang counts only if the GPU then runs the control. Otherwise the GPU is taken to be busy. */
Outcome trial_run(const SelfTest *test, Features disabled, KernelSet kernels);

/* The control is the simplest kernel, launched with its true block size and not as cuTile does. */
Outcome trial_run_control(const SelfTest *test);

/* The kernels whose code differs between the two sets of disabled techniques. */
KernelSet trial_changed_kernels(const SelfTest *test, Features disabled, Features other);

/* Whether one of these kernels uses the technique: its cubin from the stand-in changes without it.
 */
bool trial_uses(const SelfTest *test, Features feature, KernelSet kernels);

#endif
