/* Passes from the tile level to the tile level, which run before planning. */
#ifndef KILN_TILE_REWRITE_REWRITES_H
#define KILN_TILE_REWRITE_REWRITES_H

#include "compiler/ir/rebuild.h"

void tile_order_accesses(Job *job, Module *module, Function *kernel);
void tile_widen_products(Job *job, Module *module, Function *kernel);
void tile_close_inductions(Job *job, Module *module, Function *kernel);
void tile_split_k(Job *job, Module *module, Function *kernel);

/* For scaled products that the plan finds no instruction for after all. `is_chosen` is by id. */
void tile_widen_chosen_products(Job *job, Module *module, Function *kernel, bool *is_chosen);
void report_widened(Job *job, const Op *op, const char *obstacle);

typedef bool (*OpTest)(const Job *job, const Op *op);

/* Looks in nested regions too. */
bool region_has_op(const Job *job, const Region *region, OpTest test);
/* Gives the kernel a new body through the hook, simplified and swept. */
void rewrite_kernel(Job *job, Module *module, Function *kernel, RebuildHook rewrite, void *state);
/* Most kernels need no rewriting, and are spared the copy. */
void rewrite_if_needed(Job *job, Module *module, Function *kernel, OpTest is_needed,
                       RebuildHook rewrite);
/* A token that is ordered after all of these. */
Value build_token(Builder *builder, Value *tokens, uint32_t count);
/* An op of one operand whose type is given, such as a reshape or a broadcast. */
Value build_rearranged(Builder *builder, Opcode code, Type type, Value tile);

#endif
