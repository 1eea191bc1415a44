/* Runs a verified kernel of any level on the CPU, as it was written (docs/interpreter.md).
 *
 * Nothing is simplified or lowered first, so the results can judge the compiler. */
#ifndef KILN_INTERPRETER_INTERPRETER_H
#define KILN_INTERPRETER_INTERPRETER_H

#include "compiler/ir/ir.h"

#define DEFAULT_STEP_BUDGET 100000000u

/* Arguments with the same `data` are one array, and so alias. */
typedef struct {
    void *data; /* for a pointer or buffer; updated in place */
    size_t size_bytes;
    size_t offset_bytes; /* where in the data the parameter points */
    uint64_t bits;       /* for a scalar */
} LaunchArgument;

typedef struct {
    const Function *kernel;
    uint32_t grid[3];
    const LaunchArgument *arguments; /* one for each parameter */
    uint64_t step_budget;            /* the most steps without a block finishing; 0: the default */
    bool allow_races;                /* racing accesses happen in the order that they are run */
    bool allow_undefined;            /* undefined values are used as they stand, mostly zeros */
    void (*print)(void *context, const char *text, size_t size); /* may be null */
    void *print_context;
} Launch;

/* A kernel's fault fails the job with COMPILE_INVALID_INPUT, at the op's place. The job's log
 * counts the accesses that `bounds=checked` dropped. */
void interpret(Job *job, const Module *module, const Launch *launch);

#endif
