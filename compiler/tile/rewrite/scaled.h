/* Brings a block-scaled product, or one of fp4, into the form that tensor cores take. */
#ifndef KILN_TILE_REWRITE_SCALED_H
#define KILN_TILE_REWRITE_SCALED_H

#include "compiler/tile/rewrite/rewrites.h"

bool product_has_scales_or_fp4(const Op *op);

/* Why such a product must be widened instead, and what to change. Null if it need not be. */
const char *scaled_obstacle(const Job *job, const Op *op);

/* Replaces the product's five operands. Afterwards it has scales, its factors are equally wide, and
 * a factor of fp4 is unpacked from bytes that hold neighbours along K. */
void scaled_prepare(Builder *builder, Value *operands);

#endif
