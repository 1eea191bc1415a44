/* Brings a block-scaled product, or one of fp4, into the form that tensor cores take. */
#ifndef KILN_TILE_REWRITE_SCALED_H
#define KILN_TILE_REWRITE_SCALED_H

#include "compiler/tile/rewrite/rewrites.h"

bool product_has_scales_or_fp4(const Op *op);

/* Why such a product must be widened instead, and what to change. Null if it need not be. */
const char *scaled_obstacle(const Job *job, const Op *op);

/* Each scale this many times along K. */
Value scaled_repeat(Builder *builder, Value scales, unsigned k_axis, int64_t count);

/* Replaces the product's five operands. Afterwards it has a scale for each run of its format, and a
 * factor of fp4 is unpacked from bytes that hold neighbours along K. mma.sync gets fp4 beside fp8
 * as fp8. */
void scaled_prepare(Builder *builder, Value *operands);

#endif
