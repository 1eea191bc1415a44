/* Walks a tile piece by piece, so that a sum leaves tensor memory with few registers.
 *
 *     Pieces pieces = pieces_begin(lowering, layout, bits, op);
 *     do
 *         use(tile_get(lowering, tile, &pieces.slice));
 *     while (pieces_next(lowering, &pieces));
 *
 * The walk is a loop, but for the bits that choose among the registers of some tile that it reads.
 * Those are unrolled, since registers have no addresses. */
#ifndef KILN_TILE_EXPAND_PIECES_H
#define KILN_TILE_EXPAND_PIECES_H

#include "compiler/tile/expand/slices.h"

typedef struct {
    Slice slice; /* the piece in hand */
    Chunks loop;
    uint32_t unrolled_bits;
} Pieces;

/* `bits` choose among the pieces. `user` is the op that takes them, with all that it reads. In a
 * pipelined loop they are all unrolled, so that one piece's arithmetic hides the next one's read.
 */
Pieces pieces_begin(Lowering *lowering, const Layout *layout, uint32_t bits, const Op *user);
bool pieces_next(Lowering *lowering, Pieces *pieces);

#endif
