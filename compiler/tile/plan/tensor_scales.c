/* Lays out the scales of a product for tcgen05. */
#include "compiler/tile/plan/tensor_scales.h"

#include "compiler/tile/plan/scales.h"
#include "compiler/tile/plan/tensor_memory.h"

#define LEAST_COLUMN_BITS 4
#define CHUNK_RUN_BITS 2

const char *tensor_scales_obstacle(const Op *op) {
    unsigned rank = op->type->rank;
    if (tile_field(op->type, rank - 2).count < TENSOR_LANE_BITS ||
        tile_field(op->type, rank - 1).count < LEAST_COLUMN_BITS)
        return "the instructions take 128 rows and 16 columns; use larger tiles, or transpose the "
               "product";
    return NULL;
}

/* The bit of the root that stands for this bit of a field, or NO_BIT past the field's end. */
static Bit root_bit(const BitMap *map, Field field, int position) {
    return position < field.count ? map->to[field.first + position] : NO_BIT;
}

/* Gives the bit the next place in the address. NO_BIT leaves a gap. */
static void append(SharedLayout *shared, Bit bit) {
    if (bit != NO_BIT) {
        bool is_adjacent = shared->size_bytes == 1u << shared->vector_bits;
        if (is_adjacent && shared->vector_bits < VECTOR_BYTES_LOG2)
            shared->vector[shared->vector_bits++] = bit;
        shared->column[bit] = shared->size_bytes;
    }
    shared->size_bytes *= 2;
}

static void append_range(SharedLayout *shared, const BitMap *map, Field field, int first, int end) {
    for (int position = first; position < end; position++)
        append(shared, root_bit(map, field, position));
}

static SharedLayout chunks_layout(const MmaPlan *mma, int side) {
    const MmaOperand *operand = &mma->operands[side];
    Field lines = side == MMA_LEFT_SCALE ? mma->rows : mma->columns;
    Field runs = {mma->scaled->run_bits, mma->k_bits - mma->scaled->run_bits};
    SharedLayout shared = {.size_bytes = 1};
    append_range(&shared, &operand->from_k, runs, 0, CHUNK_RUN_BITS);
    append_range(&shared, &operand->from_result, lines, LANE_BITS, TENSOR_LANE_BITS);
    append_range(&shared, &operand->from_result, lines, 0, LANE_BITS);
    append_range(&shared, &operand->from_result, lines, TENSOR_LANE_BITS, lines.count);
    append_range(&shared, &operand->from_k, runs, CHUNK_RUN_BITS, runs.count);
    for (int bit = 0; bit < tile_bits(operand->root->type); bit++) {
        if (!shared.column[bit])
            append(&shared, (Bit)bit);
    }
    return shared;
}

void tensor_scales_describe(const Plan *plan, MmaPlan *mma) {
    for (int side = MMA_LEFT_SCALE; side < mma->operand_count; side++) {
        SharedLayout shared = chunks_layout(mma, side);
        mma->operands[side].described = job_copy(plan->job, &shared, 1, sizeof(shared));
    }
}
