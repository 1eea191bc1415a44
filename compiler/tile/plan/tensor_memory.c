/* Gives sums and left operands their columns of tensor memory, by lifetime, first fit. */
#include "compiler/tile/plan/tensor_memory.h"

#include "compiler/tile/plan/loops.h"
#include "compiler/tile/plan/tensor_scales.h"

#define LEAST_COLUMNS 32u
#define LANE_SHIFT 16

typedef struct {
    Plan *plan;
    LIST(TensorTile *) alive; /* by their first columns */
    uint32_t peak_columns;
    uint32_t scale_columns; /* which follow those */
} Placement;

static void add_along_columns(TensorTile *tile, Bit bit, int cell_bits, int *count) {
    tile->offsets[bit] = *count < cell_bits ? 0 : 1u << (*count - cell_bits);
    ++*count;
}

/* `inner` lists the bits that run along a row. A cell holds 2^cell_bits elements. */
static TensorTile *make_tile(const Plan *plan, const MmaPlan *mma, const Layout *layout,
                             const BitMap *inner, int cell_bits) {
    TensorTile *tile = JOB_NEW(plan->job, TensorTile);
    tile->layout = *layout;
    tile->has_half_lanes = mma->rows.count < TENSOR_LANE_BITS;
    uint32_t rest = layout_register_mask(layout);
    if (tensor_lanes_are_shared(plan))
        rest |= bit_mask(layout->thread[WARPGROUP_THREAD_BITS]);
    int count = 0;
    for (const Bit *bit = inner->to; *bit != NO_BIT; bit++) {
        add_along_columns(tile, *bit, cell_bits, &count);
        rest &= ~bit_mask(*bit);
    }
    for (; rest; rest &= rest - 1)
        add_along_columns(tile, (Bit)log2_exact(rest), cell_bits, &count);
    for (int warp = LANE_BITS; warp < WARPGROUP_THREAD_BITS; warp++)
        tile->offsets[layout->thread[warp]] = 1u << (warp + LANE_SHIFT);
    tile->columns = 1u << (count - cell_bits);
    return tile;
}

static TensorTile *make_sums(const Plan *plan, const MmaPlan *mma) {
    BitMap columns = bitmap_identity(mma->columns.count);
    return make_tile(plan, mma, &mma->layout, &columns, 0);
}

static void forget_dead(Placement *placement, uint32_t position) {
    uint32_t kept = 0;
    for (uint32_t index = 0; index < placement->alive.count; index++) {
        if (placement->alive.items[index]->last >= position)
            placement->alive.items[kept++] = placement->alive.items[index];
    }
    placement->alive.count = kept;
}

static void place(Placement *placement, TensorTile *tile, uint32_t first, uint32_t last) {
    tile->last = larger(first, last);
    forget_dead(placement, first);
    uint32_t alignment = smaller(tile->columns, LEAST_COLUMNS);
    uint32_t index = 0;
    for (; index < placement->alive.count; index++) {
        const TensorTile *other = placement->alive.items[index];
        if (tile->start + tile->columns <= other->start)
            break;
        tile->start = (other->start + other->columns + alignment - 1) & -alignment;
    }
    SCRATCH_PUSH(placement->plan->job, placement->alive, tile);
    TensorTile **tiles = placement->alive.items;
    memmove(&tiles[index + 1], &tiles[index],
            (placement->alive.count - 1 - index) * sizeof(TensorTile *));
    tiles[index] = tile;
    placement->peak_columns = larger(placement->peak_columns, tile->start + tile->columns);
}

/* The sums of an earlier product that only this one takes, and so can add to in place; or null. */
static TensorTile *inherited_sums(const Plan *plan, const Op *op) {
    const Op *initial = op->operands[2];
    const ValuePlan *earlier = plan_of(plan, initial);
    bool is_free = op_is_tensor_product(plan, initial) && earlier->use_count == 1 &&
                   earlier->is_streamed && initial->parent == op->parent;
    return is_free ? earlier->mma->sums : NULL;
}

static void place_sums(Placement *placement, const Op *op) {
    const ValuePlan *own = plan_of(placement->plan, op);
    MmaPlan *mma = own->mma;
    mma->sums = inherited_sums(placement->plan, op);
    if (mma->sums) {
        mma->sums->last = larger(own->position, own->streamed_until);
        return;
    }
    mma->sums = make_sums(placement->plan, mma);
    place(placement, mma->sums, own->position, own->streamed_until);
}

static void place_product(Placement *placement, const Op *op) {
    const Plan *plan = placement->plan;
    const ValuePlan *own = plan_of(plan, op);
    MmaPlan *mma = own->mma;
    if (!own->accumulator)
        place_sums(placement, op);
    if (mma->scaled)
        placement->scale_columns =
            larger(placement->scale_columns, tensor_scales_columns(mma, MMA_LEFT_SCALE) +
                                                 tensor_scales_columns(mma, MMA_RIGHT_SCALE));
    MmaOperand *left = &mma->operands[0];
    if (left->described)
        return;
    Layout layout = tensor_operand_layout(mma);
    left->tensor_tile = make_tile(plan, mma, &layout, &left->from_k, mma->shape->word_bits);
    place(placement, left->tensor_tile, own->position, own->position);
}

static void place_accumulator(Placement *placement, const Op *loop, Accumulator *accumulator) {
    const Plan *plan = placement->plan;
    uint32_t last = plan_of(plan, loop)->end;
    for (uint32_t number = 0; number < loop->result_count; number++) {
        const ValuePlan *result = plan_of(plan, loop->results[number]);
        if (result->accumulator == accumulator)
            last = larger(last, result->streamed_until);
    }
    accumulator->tensor_tile = make_sums(plan, accumulator->product);
    place(placement, accumulator->tensor_tile, plan_of(plan, loop)->position, last);
}

void plan_tensor_memory(Plan *plan) {
    if (!plan->tensor_memory)
        return;
    Placement placement = {plan};
    for (uint32_t position = 0; position < plan->ops.count; position++) {
        const Op *op = plan->ops.items[position];
        const LoopPlan *loop = op_is_loop(op) ? plan_of(plan, op)->loop : NULL;
        for (uint32_t index = 0; loop && index < loop->accumulators.count; index++)
            place_accumulator(&placement, op, loop->accumulators.items[index]);
        if (op_is_tensor_product(plan, op))
            place_product(&placement, op);
    }
    plan->tensor_memory->scales_start = placement.peak_columns;
    uint32_t columns = LEAST_COLUMNS;
    while (columns < (placement.peak_columns + placement.scale_columns) * tensor_issuers(plan))
        columns *= 2;
    plan->tensor_memory->columns = columns;
}
