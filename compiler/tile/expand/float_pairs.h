/* Blackwell adds or multiplies two f32 in one instruction. That is no faster than two, but leaves
 * an issue slot to the other warp's softmax. The two must lie in adjacent registers, as they do
 * after a load from tensor memory. */
#ifndef KILN_TILE_EXPAND_FLOAT_PAIRS_H
#define KILN_TILE_EXPAND_FLOAT_PAIRS_H

#include "compiler/tile/expand/lowering.h"

/* For an elementwise op or a combiner's, of which each thread has `count` to compute. */
bool float_pairs_suit(const Plan *plan, const Op *op, uint32_t count);
/* Each operand, like the result, is two elements. */
void float_pair_compute(Lowering *lowering, const Op *op, const Value *const *operands,
                        Value *result);

#endif
