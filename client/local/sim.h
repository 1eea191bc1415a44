/* `kiln run --on sim`. */
#ifndef KILN_LOCAL_SIM_H
#define KILN_LOCAL_SIM_H

#include "compiler/interpreter/interpreter.h"

typedef struct {
    bool wants_counts; /* set by the caller */
    bool has_started;  /* the kernel has, so an error is its fault */
    uint32_t grid[3];
    Text counts; /* what ptxsim's --counts wrote */
} SimOutcome;

/* The target for an --arch, which may be null. A plain name stands for a known chip, and so for
 * its `a` target where it has one. */
const char *sim_target(const char *arch);

/* Compiles the module that has been read, and runs the kernel in the program ptxsim, updating its
 * arrays in place. Whatever goes wrong fails the job. */
void sim_run(Compilation *compilation, const Launch *launch, SimOutcome *outcome);

#endif
