/* The self-test's kernels. Together they must use every technique of every chip: the self-test
 * reports a technique that none uses, and a test fails on that. */
#ifndef KILN_SELF_TEST_KERNELS_H
#define KILN_SELF_TEST_KERNELS_H

#include <stdbool.h>
#include <stdint.h>

#include "compiler/target.h"

/* Each kernel takes three arrays and then the sizes m, n and k. Its inputs are small whole numbers,
 * so every sum is exact in any order, and results are compared with no tolerance. */
typedef struct {
    const char *name;
    const char *source; /* IR text */
    uint32_t grid[2];
    uint32_t sizes[3];  /* m, n and k */
    bool has_host_maps; /* it is offered them, and so is compiled as `kiln run` does it */
    Features needs;     /* it is left out on a chip that lacks these */
} TestKernel;

enum { TEST_ARRAY_COUNT = 3, TEST_KERNEL_COUNT = 31 };

/* The first is the simplest, and uses no technique. */
extern const TestKernel test_kernels[TEST_KERNEL_COUNT];

#endif
