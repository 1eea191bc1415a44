/* Compiles the self-test's kernels by running the tileiras stand-in with cuTile's command line, so
 * that the server, the assembler, the target and the options are the ones that users get. */
#ifndef KILN_SELF_TEST_CUBINS_H
#define KILN_SELF_TEST_CUBINS_H

#include "client/local/self_test/outcome.h"
#include "compiler/target.h"
#include "protocol/protocol.h"

/* A set of kernels, with bit `1 << index` for each. */
typedef uint32_t KernelSet;
_Static_assert(TEST_KERNEL_COUNT <= 32, "a KernelSet needs a bit for each kernel");

/* `kiln` is that program's path. Fills the cubins of the set, which the caller frees. */
Outcome cubins_compile(const char *kiln, unsigned sm, Features disabled, KernelSet kernels,
                       Writer cubins[TEST_KERNEL_COUNT]);

#endif
