/* Simplifications that hold at every level. */
#ifndef KILN_SIMPLIFY_SIMPLIFY_H
#define KILN_SIMPLIFY_SIMPLIFY_H

#include "compiler/ir/builder.h"

/* A builder's `fold` hook: constants, identities and address offsets. On tiles it applies the
 * elementwise rules, taking OP_CONSTANT as one value throughout. */
Value simplify_op(Builder *builder, const Op *request);

/* Sets a builder up for the job's optimisation level. */
void simplify_attach(Builder *builder);

/* Rebuilds a kernel with calls inlined, constant branches taken and types signless, through a
 * simplifying builder, and then sweeps it. Every level starts with this, at -O0 too. */
void simplify_function(Job *job, Module *module, Function *function);

/* Unlinks dead ops, in place, with dead results and carried values of `if` and loops. A dead
 * tile-level load goes too, and its token_after becomes the token that the load took. A
 * machine-level atomic whose result is unused loses its type, and an unused parameter
 * gains FLAG_DROPPABLE. */
void sweep_function(Job *job, Function *function);

/* Call once, before any function is simplified. */
void forget_range_promises(const Module *module);

#endif
