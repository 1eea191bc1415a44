/* Says which products suit tcgen05, and how their tiles are shared among the threads. */
#include "compiler/tile/plan/tensor_memory.h"
#include "compiler/tile/plan/tensor_scales.h"

#define LEAST_ROW_BITS 6
#define LEAST_COLUMN_BITS 3
/* An instruction takes 32 bytes along K. */
#define STEP_BYTES 32

/* Only these two chips multiply integers in tensor memory. */
static bool has_integer_products(const Target *target) {
    return target->suffix == 'a' && (target->sm == 100 || target->sm == 110);
}

static const char *type_obstacle(const Plan *plan, const Op *op) {
    Type input = op->operands[0]->type;
    int64_t k = input->shape[input->rank - 1];
    if (type_bits(op->type) != 32 || !mma_find_shape(plan->job, input, op->type, log2_exact(k)))
        return "it takes sums of 32 bits; sum in f32";
    if (type_is_integer(input) && !has_integer_products(plan->job->target))
        return "only sm_100a and sm_110a have it for integers";
    if (type_is_integer(input) &&
        !(op->flags & FLAG_UNSIGNED) != !(op->flags & FLAG_UNSIGNED_RIGHT))
        return "one factor is signed and the other is not";
    if (k * type_bytes(input) < STEP_BYTES)
        return "it takes 32 bytes along K; use tiles with a longer K";
    return NULL;
}

const char *tensor_product_obstacle(const Plan *plan, const Op *op) {
    bool has_scales = op->operands[mma_operand_slot(MMA_LEFT_SCALE)];
    const char *obstacle = has_scales ? tensor_scales_obstacle(op) : type_obstacle(plan, op);
    if (obstacle)
        return obstacle;
    int row_bits = tile_field(op->type, op->type->rank - 2).count;
    int column_bits = tile_field(op->type, op->type->rank - 1).count;
    if (row_bits < LEAST_ROW_BITS || column_bits < LEAST_COLUMN_BITS)
        return "it takes 64 rows and 8 columns; use larger tiles, or transpose the product";
    uint64_t columns = type_element_count(op->type) >> smaller(row_bits, TENSOR_LANE_BITS);
    if (columns > TENSOR_COLUMNS || !plan->limits.has_tensor_memory)
        return "the sums do not fit tensor memory; use smaller tiles";
    return plan->limits.has_buffers ? NULL : "shared memory is full; use smaller tiles";
}

static Bit top_bit(Field *field) {
    return field->first + --field->count;
}

/* Threads beyond one for each row share the rows' columns. A left operand wants them halved.
 * Otherwise two warpgroups take pieces by turns, so that both have a share in any part that is
 * stored. */
Layout tensor_sums_layout(const Plan *plan, const Op *op, const MmaPlan *mma, bool is_chained) {
    Field columns = mma->columns;
    int row = 0;
    Layout layout = layout_empty();
    for (int position = 0; position < plan->thread_bits; position++) {
        bool skips_lanes = position == LANE_BITS - 1 && mma->rows.count < TENSOR_LANE_BITS;
        bool has_row = row < mma->rows.count && !skips_lanes;
        bool takes_turns =
            position == WARPGROUP_THREAD_BITS && !is_chained && columns.count > PIECE_BITS;
        if (has_row)
            layout.thread[position] = field_bit(mma->rows, row++);
        else
            layout.thread[position] =
                takes_turns ? field_bit(columns, PIECE_BITS) : top_bit(&columns);
    }
    layout_complete(&layout, (1u << tile_bits(op->type)) - 1);
    return layout;
}

/* Threads that share a row of the sum share the operand's row likewise, along K. */
Layout tensor_operand_layout(const MmaPlan *mma) {
    const MmaOperand *operand = &mma->operands[0];
    Layout rows = layout_map(&mma->layout, &operand->from_result);
    Layout layout = layout_without_registers(&rows, UINT32_MAX);
    int k_bits = mma->k_bits;
    for (int position = 0; position < THREAD_BITS; position++) {
        if (layout.thread[position] == NO_BIT && mma->layout.thread[position] != NO_BIT)
            layout.thread[position] = operand->from_k.to[--k_bits];
    }
    for (int position = 0; position < k_bits; position++)
        layout_add_register(&layout, operand->from_k.to[position]);
    for (int position = 0; position < rows.reg_bits; position++)
        layout_add_register(&layout, rows.reg[position]);
    return layout;
}
