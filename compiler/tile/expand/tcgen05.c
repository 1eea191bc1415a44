/* Lowers matrix products to Blackwell's tcgen05.mma.
 *
 * One thread starts them, and they add to sums in tensor memory in the background. A commit makes
 * a barrier advance once all that the thread has started has ended. */
#include "compiler/tile/expand/descriptors.h"
#include "compiler/tile/expand/ops.h"
#include "compiler/tile/expand/tensor_memory.h"
#include "compiler/tile/expand/tensor_scales.h"
#include "compiler/tile/expand/tiles.h"
#include "compiler/tile/plan/scales.h"

/* The fields of an instruction descriptor. */
#define SATURATES (1u << 3)
#define SUM_TYPE_SHIFT 4
#define OPERAND_TYPE_SHIFT 7 /* the left one's; the right one's follows */
#define OPERAND_TYPE_BITS 3
#define TRANSPOSED_SHIFT 15 /* likewise */
#define COLUMNS_SHIFT 17    /* in eights */
#define ROWS_SHIFT 24       /* in sixteens */
/* With scales, the sums have no type to choose, and these fields are added. */
#define RIGHT_SCALE_BYTE_SHIFT 4
#define SCALES_ARE_POWERS (1u << 23)
#define LEFT_SCALE_BYTE_SHIFT 29

static const char *kind_of(Scalar input) {
    switch (input) {
    case SCALAR_TF32:
        return "tf32";
    case SCALAR_I8:
        return "i8";
    case SCALAR_F16:
    case SCALAR_BF16:
        return "f16";
    default:
        return "f8f6f4";
    }
}

/* Its number within its kind. */
static uint32_t operand_type(const Op *op, const MmaPlan *mma, int side) {
    Scalar input = mma->operands[side].element;
    if (input == SCALAR_I8)
        return !(op->flags & (side ? FLAG_UNSIGNED_RIGHT : FLAG_UNSIGNED));
    if (input == SCALAR_F4E2M1)
        return scaled_is_padded(mma, side) ? 5 : 1;
    return input == SCALAR_TF32 ? 2 : input == SCALAR_BF16 || input == SCALAR_F8E5M2;
}

/* The bits of the sum that one instruction covers. */
static Field instruction_rows(const MmaPlan *mma) {
    return (Field){mma->rows.first, smaller(mma->rows.count, TENSOR_LANE_BITS)};
}

static Field instruction_columns(const MmaPlan *mma) {
    return (Field){0, smaller(mma->columns.count, WIDEST_PRODUCT_BITS)};
}

static uint32_t instruction_descriptor(const Plan *plan, const Op *op) {
    const MmaPlan *mma = plan_of(plan, op)->mma;
    uint32_t bits = (mma->shape->accumulator == SCALAR_I32 ? 2u : 1u) << SUM_TYPE_SHIFT;
    if (mma->scaled)
        bits = mma->scaled->scale == SCALAR_F8E8M0 ? SCALES_ARE_POWERS : 0;
    if (op->flags & FLAG_SATURATE)
        bits |= SATURATES;
    for (int side = 0; side < 2; side++) {
        const MmaOperand *operand = &mma->operands[side];
        bits |= operand_type(op, mma, side) << (OPERAND_TYPE_SHIFT + side * OPERAND_TYPE_BITS);
        bits |= (uint32_t)(operand->described && !operand->is_k_major) << (TRANSPOSED_SHIFT + side);
    }
    bits |= (1u << instruction_columns(mma).count) / 8 << COLUMNS_SHIFT;
    return bits | (1u << (instruction_rows(mma).count + plan_is_paired(plan))) / 16 << ROWS_SHIFT;
}

/* The same lane wins each time, so a commit covers the products before it. */
static Op *begin_in_issuer(Lowering *lowering) {
    Value is_elected = elect_in_warp(lowering);
    return build_if(lowering->builder, build_binary(lowering->builder, OP_AND, is_elected,
                                                    lowering->tensor.is_issuing_warp));
}

static Value tensor_address(Lowering *lowering, const Op *variable, uint32_t index) {
    return build_immediate(lowering->builder, OP_ADD, 0, tile_scalar(lowering, variable),
                           tensor_offset(variable->detail, index));
}

static const char *instruction_template(const Lowering *lowering, const MmaPlan *mma) {
    const char *kind = mma->scaled ? mma->scaled->tensor_kind : kind_of(mma->shape->input);
    return job_format(lowering->job, "%s%s [$r0], %s, $r2, $r3, %s$r4",
                      tensor_instruction(lowering, "mma", ".kind::"), kind,
                      mma->operands[0].described ? "$r1" : "[$r1]",
                      mma->scaled ? "[$r5], [$r6], " : "");
}

static uint32_t operand_index(const MmaOperand *operand, uint32_t block, uint32_t k) {
    return bitmap_apply(&operand->from_result, block) | bitmap_apply(&operand->from_k, k);
}

/* `block` is the index of the first sum that the instruction adds to. */
static void start_instruction(Lowering *lowering, const Op *op, const Descriptor *descriptors,
                              uint32_t block, uint32_t k) {
    Builder *builder = lowering->builder;
    const MmaPlan *mma = plan_of(lowering->plan, op)->mma;
    Value inputs[7] = {tensor_address(lowering, op->operands[2], block)};
    for (int side = 0; side < 2; side++) {
        const MmaOperand *operand = &mma->operands[side];
        uint32_t index = operand_index(operand, block, k);
        inputs[1 + side] = operand->described ? descriptor_at(lowering, &descriptors[side], index)
                                              : tensor_address(lowering, op->operands[side], index);
    }
    PtxRequest request = {instruction_template(lowering, mma), .inputs = inputs, .input_count = 5,
                          .ptx_version = mma->scaled ? BLOCK_SCALE_VERSION : 0};
    uint32_t fields = instruction_descriptor(lowering->plan, op);
    for (int side = MMA_LEFT_SCALE; side < mma->operand_count; side++) {
        uint32_t index = operand_index(&mma->operands[side], block, k);
        TensorScales scales = tensor_scales_at(lowering, mma, side, index);
        inputs[request.input_count++] = scales.address;
        fields |= scales.first_byte
                  << (side == MMA_LEFT_SCALE ? LEFT_SCALE_BYTE_SHIFT : RIGHT_SCALE_BYTE_SHIFT);
    }
    inputs[3] = build_i32(builder, (int32_t)fields);
    inputs[4] = build_bool(builder, k || !op->immediate);
    build_ptx(builder, &request);
}

/* The bits of the sum that choose among the instructions of one step along K. */
static uint32_t block_bits(const Plan *plan, const MmaPlan *mma) {
    uint32_t bits = layout_register_mask(&mma->layout) | layout_thread_mask(&mma->layout);
    if (plan->tensor_memory->is_by_warpgroup)
        bits &= ~bit_mask(mma->layout.thread[WARPGROUP_THREAD_BITS]);
    return bits & ~field_mask(instruction_rows(mma)) & ~field_mask(instruction_columns(mma));
}

static Columns columns_of_product(const Op *op) {
    Columns columns = columns_of(op->operands[2]->detail);
    if (op->operands[0]->code == OP_TENSOR_VARIABLE)
        columns |= columns_of(op->operands[0]->detail);
    return columns;
}

void lower_tensor_product(Lowering *lowering, const Op *op) {
    const Plan *plan = lowering->plan;
    const MmaPlan *mma = plan_of(plan, op)->mma;
    Descriptor descriptors[MOST_MMA_OPERANDS] = {0};
    for (int side = !mma->operands[0].described; side < mma->operand_count; side++)
        descriptors[side] = descriptor_of(lowering, op, side, plan->tensor_memory->is_by_warpgroup);
    announce_described(lowering, descriptors, mma->operand_count);
    announce_tensor_memory(lowering, HAZARD_WILL_WRITE);
    announce_tensor_event(lowering, USE_BY_OTHERS, columns_of_product(op));
    Op *branch = begin_in_issuer(lowering);
    add_instruction(lowering, product_fence, TCGEN05_VERSION);
    /* Made before a loop, each instruction's descriptors would hold registers all through it. */
    lowering->builder->hoist = false;
    for (int side = MMA_LEFT_SCALE; side < mma->operand_count; side++)
        tensor_scales_copy(lowering, mma, side, &descriptors[side]);
    uint32_t blocks = block_bits(plan, mma);
    for (uint32_t k = 0; k < 1u << mma->k_bits; k += 1u << mma->step_bits) {
        uint32_t block = 0;
        do {
            start_instruction(lowering, op, descriptors, block, k);
            block = (block - blocks) & blocks;
        } while (block);
    }
    lowering->builder->hoist = true;
    build_end(lowering->builder, branch);
}

void commit_products(Lowering *lowering, Value barrier, Value when, Value receivers) {
    Op *branch = begin_in_issuer(lowering);
    const char *text =
        job_format(lowering->job, "%s%s",
                   tensor_instruction(lowering, "commit", ".mbarrier::arrive::one.shared::cluster"),
                   receivers ? ".multicast::cluster.b64 [$r0], $r1" : ".b64 [$r0]");
    add_with(lowering, text, (Value[]){barrier, receivers}, receivers ? 2 : 1, when);
    build_end(lowering->builder, branch);
}

/* The barrier must not advance again until every warp has seen this phase. So a wait counts as an
 * access, and a commit as a product. */
void lower_tensor_wait(Lowering *lowering, const Op *op) {
    Builder *builder = lowering->builder;
    const TensorState *tensor = &lowering->tensor;
    announce_tensor_memory(lowering, HAZARD_WILL_WRITE);
    commit_products(lowering, tensor->done, NULL, NULL);
    Value phase = build_unary(builder, OP_GET, tensor->phase);
    wait_for_phase(lowering, tensor->done, phase);
    build_binary(builder, OP_SET, tensor->phase, build_immediate(builder, OP_XOR, 0, phase, 1));
    announce_tensor_event(lowering, GUARD_SIGNALLED, ALL_COLUMNS);
    announce_tensor_memory(lowering, HAZARD_READ);
    announce_buffers(lowering, HAZARD_READ, op);
}

void announce_loop_of_products(Lowering *lowering, const Op *loop) {
    const Plan *plan = lowering->plan;
    const ValuePlan *span = plan_of(plan, loop);
    for (uint32_t position = span->position; position < span->end; position++) {
        if (op_is_tensor_product(plan, plan->ops.items[position])) {
            announce_tensor_memory(lowering, HAZARD_WILL_WRITE);
            return;
        }
    }
}
