/* The descriptors through which wgmma and tcgen05.mma read an operand from shared memory. */
#ifndef KILN_TILE_EXPAND_DESCRIPTORS_H
#define KILN_TILE_EXPAND_DESCRIPTORS_H

#include "compiler/tile/expand/storage.h"
#include "compiler/tile/plan/products.h"

typedef struct {
    const SharedTile *tile;
    uint32_t offsets[INDEX_BITS]; /* each index bit's bytes before swizzling, in units */
    Value low;                    /* the descriptor's words, for the first element */
    Value high;
} Descriptor;

/* For one side of a product. The first element is the warpgroup's own, or else the tile's. */
Descriptor descriptor_of(Lowering *lowering, const Op *product, int side, bool is_by_warpgroup);
/* The 64 bits for an instruction that starts this much further into the operand's root. */
Value descriptor_at(Lowering *lowering, const Descriptor *descriptor, uint32_t index);
/* Announces a product's reads of the `count` operands that have a tile. */
void announce_described(Lowering *lowering, const Descriptor *descriptors, int count);

#endif
