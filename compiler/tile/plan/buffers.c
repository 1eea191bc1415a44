/* Lists the buffers that tiles need in shared memory, and how long each lives. */
#include "compiler/tile/plan/buffers.h"

#include "compiler/tile/plan/loops.h"
#include "compiler/tile/plan/memory.h"
#include "compiler/tile/plan/products.h"

/* A wgmma of eight columns is reported to read a second group of eight rows, and to fault where
 * that lies past the block's shared memory: triton-lang/triton issue 10629. */
#define NARROW_WGMMA_OVERHANG_BYTES (8 * ROW_BYTES)

Accessor plan_accessor(const Plan *plan, const Layout *layout, bool writes) {
    if (!writes)
        return (Accessor){layout, job_has(plan->job, FEATURE_LDMATRIX)};
    bool can_store =
        job_has(plan->job, FEATURE_STMATRIX) && !layout_replica_mask(layout, plan->thread_bits);
    return (Accessor){layout, can_store};
}

static Buffer *add_buffer(Plan *plan, const Op *tile, const SharedLayout *layout, uint32_t first,
                          uint32_t last) {
    Buffer *buffer = JOB_NEW(plan->job, Buffer);
    *buffer = (Buffer){plan->buffers.count, tile, layout, first, last};
    buffer->earlier = plan_of(plan, tile)->buffer;
    plan_of(plan, tile)->buffer = buffer;
    SCRATCH_PUSH(plan->job, plan->buffers, buffer);
    return buffer;
}

/* A buffer that holds the tile at this position, in this layout unless that is null. */
static Buffer *find_buffer(const Plan *plan, const Op *tile, const SharedLayout *layout,
                           uint32_t position) {
    /* Those that have ended are dropped, so that a tile with many products costs no more. */
    Buffer **link = &plan_of(plan, tile)->buffer;
    while (*link) {
        Buffer *buffer = *link;
        if (buffer->last < position)
            *link = buffer->earlier;
        else if (!layout || (!buffer->optional_for && swizzle_equal(buffer->layout, layout)))
            return buffer;
        else
            link = &buffer->earlier;
    }
    return NULL;
}

static const SharedLayout *layout_for_fragments(const Plan *plan, const MmaPlan *mma, int side) {
    const Op *root = mma->operands[side].root;
    Layout reader = mma_operand_layout(mma, side, &mma->layout, mma->step_bits);
    SharedLayout shared =
        swizzle_choose((1u << tile_bits(root->type)) - 1, element_log2(root->type),
                       plan_accessor(plan, plan_of(plan, root)->layout, true),
                       plan_accessor(plan, &reader, false), NULL, 0);
    return job_copy(plan->job, &shared, 1, sizeof(shared));
}

static bool has_eight_columns(const MmaPlan *mma) {
    return __builtin_popcount(layout_register_mask(&mma->layout) & field_mask(mma->columns)) == 1;
}

/* wgmma needs its described operands in shared memory. Any other operand that other threads hold
 * goes there whole if there is room; if not, each step along K exchanges its own part. */
static void buffer_operand(Plan *plan, const Op *product, int side, const Op *through) {
    MmaPlan *mma = plan_of(plan, product)->mma;
    MmaOperand *operand = &mma->operands[side];
    const ValuePlan *span = plan_of(plan, through);
    Layout whole = mma_operand_layout(mma, side, &mma->layout, mma->k_bits);
    if (!operand->described &&
        (operand->tensor_tile || operand->stays_in_registers || !plan->limits.has_buffers ||
         plan_is_at_hand(plan, operand->root, &whole)))
        return;
    operand->buffer = find_buffer(plan, operand->root, operand->described, span->position);
    if (operand->buffer && operand->buffer->optional_for) {
        /* It may be refused, and then this product exchanges as well. */
        plan_need_exchange(plan, product, operand->root);
    } else if (!operand->buffer) {
        const SharedLayout *layout =
            operand->described ? operand->described : layout_for_fragments(plan, mma, side);
        operand->buffer = add_buffer(plan, operand->root, layout, span->position, span->end);
        operand->buffer->optional_for = operand->described ? NULL : product;
    }
    if (side == 1 && mma->kind == MMA_WARPGROUP && has_eight_columns(mma))
        operand->buffer->overhang_bytes = NARROW_WGMMA_OVERHANG_BYTES;
}

/* `through` is the product itself, or a loop around it. */
static void buffer_operands(Plan *plan, const Op *product, const Op *through) {
    for (int side = 0; side < plan_of(plan, product)->mma->operand_count; side++) {
        const Op *loop = plan_of(plan, product)->mma->operands[side].prepared_before;
        if (through == (loop ? loop : product))
            buffer_operand(plan, product, side, through);
    }
}

void plan_buffers(Plan *plan) {
    for (uint32_t position = 0; position < plan->ops.count; position++) {
        const Op *op = plan->ops.items[position];
        const ValuePlan *value = plan_of(plan, op);
        if (plan_is_staged(plan, op))
            value->memory->buffer = add_buffer(plan, op, value->memory->staged, position,
                                               larger(value->last_use, position));
        if (op->code == OP_MMA)
            buffer_operands(plan, op, op);
        for (uint32_t index = 0; op_is_loop(op) && index < value->loop->products.count; index++)
            buffer_operands(plan, value->loop->products.items[index], op);
    }
}
