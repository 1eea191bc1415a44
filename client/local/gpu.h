/* `kiln run --on gpu`. */
#ifndef KILN_LOCAL_GPU_H
#define KILN_LOCAL_GPU_H

#include "compiler/interpreter/interpreter.h"
#include "protocol/cuda_driver.h"

typedef struct {
    Driver driver;
    CUdevice device;
} Gpu;

/* Finds the first GPU, and sets the options for its chip and driver. Reading a module needs them.
 * This returns the exit status, after printing what went wrong. */
int gpu_find(Gpu *gpu, CompileOptions *options);

/* Compiles the module that has been read, and runs the kernel on the GPU, updating its arrays in
 * place. A kernel that is refused fails the job. Otherwise this returns the exit status too. */
int gpu_run(const Gpu *gpu, Compilation *compilation, const Launch *launch);

#endif
