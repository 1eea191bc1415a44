/* What running on a GPU and on the simulator share: the launch's kernel as PTX, and its grid. */
#ifndef KILN_LOCAL_COMPILED_H
#define KILN_LOCAL_COMPILED_H

#include "compiler/interpreter/interpreter.h"

typedef struct {
    const char *ptx;
    const KernelInfo *kernel;
    uint32_t grid[3]; /* the launch's own, or else the one that the compiler chose */
} Compiled;

/* Lowers the module that has been read, with the job's options, and fails the job if that does.
 * Lowering rewrites the kernel, so afterwards `launch->kernel` no longer describes the arguments.
 */
Compiled compile_launch(Compilation *compilation, const Launch *launch);

#endif
