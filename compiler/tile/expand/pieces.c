/* Walks a tile piece by piece. */
#include "compiler/tile/expand/pieces.h"

#include "compiler/tile/expand/tiles.h"

/* Lazy ops may share operands, so a search through them is cut off. It then unrolls everything. */
#define MOST_SEARCHED_OPS 256

static uint32_t held_bits(Lowering *lowering, const Op *tile, int *budget);

static uint32_t held_by_operands(Lowering *lowering, const Op *op, int *budget) {
    uint32_t bits = 0;
    for (uint32_t index = 0; index < op->operand_count; index++) {
        const Op *operand = op->operands[index];
        uint32_t held = operand ? held_bits(lowering, operand, budget) : 0;
        if (held && op_accesses_memory(op)) {
            BitMap map = access_operand_map(op, index);
            map = bitmap_invert(&map);
            held = bitmap_apply(&map, held);
        } else if (held && op_is_pure(op)) {
            BitMap map = bitmap_of_operand(op, index);
            map = bitmap_invert(&map);
            held = bitmap_apply(&map, held);
        }
        bits |= held;
    }
    return bits;
}

/* The index bits that choose among registers, in the tile or in those that it is made from. */
static uint32_t held_bits(Lowering *lowering, const Op *tile, int *budget) {
    if (!plan_holds_data(lowering->plan, tile) || tile_scalar(lowering, tile))
        return 0;
    if (--*budget < 0)
        return (1u << INDEX_BITS) - 1;
    if (plan_is_lazy(lowering->plan, tile))
        return held_by_operands(lowering, tile, budget);
    const Copy *copy = tile_find_copy(lowering, tile, IN_REGISTERS);
    return copy ? layout_register_mask(&copy->slice.layout) : 0;
}

static bool is_in_pipelined_loop(const Plan *plan, const Op *op) {
    const Op *loop = region_innermost_loop(op->parent);
    return loop && plan_of(plan, loop)->loop && plan_of(plan, loop)->loop->ring;
}

Pieces pieces_begin(Lowering *lowering, const Layout *layout, uint32_t bits, const Op *user) {
    int budget = MOST_SEARCHED_OPS;
    Pieces pieces = {0};
    if (lowering->plan->tensor_memory)
        pieces.unrolled_bits = is_in_pipelined_loop(lowering->plan, user)
                                   ? bits
                                   : bits & held_by_operands(lowering, user, &budget);
    Slice whole = {layout_without_registers(layout, pieces.unrolled_bits)};
    chunks_walk(lowering, &pieces.loop, &whole, (ChunkWalk){bits & ~pieces.unrolled_bits});
    pieces.slice = pieces.loop.slice;
    return pieces;
}

bool pieces_next(Lowering *lowering, Pieces *pieces) {
    pieces->slice.fixed = (pieces->slice.fixed - pieces->unrolled_bits) & pieces->unrolled_bits;
    if (!pieces->slice.fixed)
        chunks_end(lowering, &pieces->loop, NULL);
    return pieces->slice.fixed != 0;
}
