/* Decides how the operands of products arrive: which loads go straight to shared memory, in what
 * layout, and which operands are made ready before a loop. */
#include "compiler/tile/plan/buffers.h"
#include "compiler/tile/plan/loops.h"
#include "compiler/tile/plan/memory.h"
#include "compiler/tile/plan/scales.h"
#include "compiler/tile/plan/tensor_memory.h"

#define LEAST_COPY_LOG2 2
/* A descriptor takes rows of 32 bytes or more. */
#define LEAST_ROW_LOG2 5
/* An operand may hold 32 registers through a loop. */
#define HELD_BYTES_LOG2 7

bool load_pads_with_zeros(const Op *load) {
    if (load->code == OP_LOAD_VIEW) {
        Padding padding = load->operands[0]->mode;
        return padding == PADDING_NONE || padding == PADDING_ZERO;
    }
    const Op *padding = load->operands[2];
    return !padding || (value_is_constant(padding) && padding->immediate == 0);
}

const char *staging_obstacle(const Plan *plan) {
    if (!job_has(plan->job, FEATURE_ASYNC_COPY))
        return "that takes async-copy, which needs sm_80 or later and must not be switched off";
    if (plan->job->options.opt_level < 2)
        return "that takes -O2 or more";
    if (plan->has_alloca)
        return "the kernel has an alloca, which any pointer may point into; do without it";
    if (plan->has_volatile)
        return "the kernel has volatile assembly, which no load may pass; do without it";
    return plan->limits.has_buffers ? NULL : "shared memory is full; use smaller tiles";
}

const char *load_staging_obstacle(const Plan *plan, const Op *load) {
    const MemoryPlan *memory = plan_of(plan, load)->memory;
    int spread_bits = tile_bits(load->type) - plan->thread_bits;
    int vector_bits = larger(memory_copy_bits_in(memory, &memory->layout),
                             smaller(memory->ragged_copy_bits, spread_bits));
    if (memory->holds_scales)
        vector_bits = memory_copy_bits(memory);
    int vector_log2 = vector_bits + element_log2(load->type);
    if (load->ordering != ORDERING_WEAK || (load->flags & FLAG_MULTICAST))
        return "it has an ordering or is multicast; make it a plain load";
    if (type_bits(load->type) < 8 || vector_log2 < LEAST_COPY_LOG2 || !tile_bits(load->type))
        return "it moves less than 4 bytes at a time; align the array, its extents and its strides";
    if (!load_pads_with_zeros(load) && !plan_of(plan, load)->loop_depth)
        return "it pads with something other than zero, which pays only in a loop";
    if (type_element_count(load->type) * type_bytes(load->type) > plan->shared_budget_bytes)
        return "it does not fit in shared memory; load a smaller tile";
    return staging_obstacle(plan);
}

static bool load_can_be_staged(const Plan *plan, const Op *op) {
    return op_is_load(op) && !load_staging_obstacle(plan, op);
}

void load_stage(const Plan *plan, const Op *load, const Layout *reader) {
    MemoryPlan *memory = plan_of(plan, load)->memory;
    int bits = tile_bits(load->type);
    memory->layout =
        layout_blocked(memory->order, bits, memory_copy_bits(memory), plan->thread_bits);
    if (memory->staged)
        return;
    SharedLayout shared = swizzle_choose(
        (1u << bits) - 1, element_log2(load->type), (Accessor){&memory->layout},
        (Accessor){reader, job_has(plan->job, FEATURE_LDMATRIX)}, memory->order, bits);
    memory->staged = job_copy(plan->job, &shared, 1, sizeof(shared));
}

static bool runs_along(const MemoryPlan *memory, const Bit *axis, int axis_bits, int least_bits) {
    if (axis_bits < least_bits)
        return false;
    for (int position = 0; position < memory_copy_bits(memory); position++) {
        if (memory->order[position] != axis[position])
            return false;
    }
    return memory_copy_bits(memory) || memory->order[0] == axis[0];
}

static bool can_transpose(const MmaPlan *mma, Type type) {
    bool has_pairs = mma->scaled && mma->scaled->pair_bits;
    return type_bits(type) == 16 || (type_bits(type) == 8 && mma->kind == MMA_TENSOR && !has_pairs);
}

/* Products that share a load usually want one layout, even where one takes its transpose. */
static void stage_for_descriptor(const Plan *plan, MmaPlan *mma, int side) {
    MmaOperand *operand = &mma->operands[side];
    MemoryPlan *memory = plan_of(plan, operand->root)->memory;
    Field across = side ? mma->columns : mma->rows;
    bool is_k_major = runs_along(memory, operand->from_k.to, mma->k_bits, 0);
    bool is_transposed = can_transpose(mma, operand->root->type) &&
                         runs_along(memory, operand->from_result.to + across.first, across.count,
                                    LEAST_ROW_LOG2 - element_log2(operand->root->type));
    if (!is_k_major && !is_transposed)
        return;
    MmaOperand before = *operand;
    mma_describe_operand(plan, mma, side, is_k_major);
    if (!memory->staged) {
        memory->staged = operand->described;
        load_stage(plan, operand->root, NULL);
    } else if (swizzle_equal(memory->staged, operand->described)) {
        operand->described = memory->staged;
    } else {
        *operand = before;
    }
    memory->is_described |= operand->described && swizzle_equal(operand->described, memory->staged);
}

/* The load that an operand is converted from, or is. The map takes the root's bits to the load's.
 */
static const Op *trace_load(const Plan *plan, const Op *tile, BitMap *map) {
    *map = bitmap_identity(tile_bits(tile->type));
    while (plan_of(plan, tile)->use_count == 1 &&
           (tile->code == OP_CONVERT || (op_only_rearranges(tile) && tile->code != OP_BROADCAST))) {
        BitMap link = bitmap_of_operand(tile, 0);
        *map = bitmap_compose(map, &link);
        tile = tile->operands[0];
    }
    return load_can_be_staged(plan, tile) ? tile : NULL;
}

/* Reads a staged load in this layout of the operand's root, and converts it there. */
static void route(const Plan *plan, const Op *tile, const Op *load, Layout layout) {
    for (; tile != load; tile = tile->operands[0]) {
        plan_of(plan, tile)->layout = job_copy(plan->job, &layout, 1, sizeof(layout));
        BitMap link = bitmap_of_operand(tile, 0);
        layout = layout_map(&layout, &link);
    }
    plan_of(plan, load)->layout = job_copy(plan->job, &layout, 1, sizeof(layout));
    load_stage(plan, load, &layout);
}

/* Writes a descriptor's layout without conflicts: 16 bytes a thread, and a row for each lane. */
static Layout rewriting_layout(const Plan *plan, const MmaPlan *mma) {
    const MmaOperand *operand = &mma->operands[1];
    const Bit *columns = operand->from_result.to + mma->columns.first;
    const Bit *rows = operand->is_k_major ? columns : operand->from_k.to;
    int row_bits = operand->is_k_major ? mma->columns.count : mma->k_bits;
    int vector_bits = operand->described->vector_bits;
    Bit order[INDEX_BITS];
    uint32_t rest = (1u << tile_bits(operand->root->type)) - 1;
    int count = 0;
    for (; count < vector_bits + row_bits; count++) {
        order[count] =
            count < vector_bits ? operand->described->vector[count] : rows[count - vector_bits];
        rest &= ~bit_mask(order[count]);
    }
    for (; rest; rest &= rest - 1)
        order[count++] = log2_exact(rest);
    return layout_blocked(order, count, vector_bits, plan->thread_bits);
}

/* In a loop, an operand that wgmma cannot read as it was loaded still arrives in shared memory. It
 * is read from there in the layout that its next step needs, so that it passes registers once. */
static void plan_detour(const Plan *plan, MmaPlan *mma, int side, const Layout *fragments) {
    MmaOperand *operand = &mma->operands[side];
    BitMap to_load;
    const Op *load = trace_load(plan, operand->root, &to_load);
    if (!load || !plan_of(plan, load)->loop_depth || plan_of(plan, load)->memory->staged)
        return;
    if (side == 0) {
        /* Fragments of another width would be read an element at a time. */
        if (mma->kind == MMA_TENSOR || type_bits(load->type) == type_bits(operand->root->type))
            route(plan, operand->root, load, *fragments);
        return;
    }
    BitMap from_result = bitmap_compose(&operand->from_result, &to_load);
    if (type_bits(operand->root->type) == 16 &&
        runs_along(plan_of(plan, load)->memory, from_result.to + mma->columns.first,
                   mma->columns.count, 4))
        mma_describe_operand(plan, mma, side, false);
    route(plan, operand->root, load, rewriting_layout(plan, mma));
}

/* Threads write a left operand to tensor memory if they hold its rows already, as after a softmax.
 * Any other goes through shared memory, where the product can read it for all of a loop. */
static bool suits_tensor_memory(const Plan *plan, const Op *op, const Layout *rows) {
    const MmaPlan *mma = plan_of(plan, op)->mma;
    const Op *root = mma->operands[0].root;
    /* With the operand there, CUTLASS gives 128 rows no fewer than 16 columns. */
    if (mma->rows.count >= TENSOR_LANE_BITS && mma->columns.count < 4)
        return false;
    return plan->limits.has_tensor_operands && !mma->scaled && !loop_between(root, op) &&
           plan_is_at_hand(plan, root, rows);
}

/* Whether the left operand's first register runs along K, or the product cannot transpose it. */
static bool is_held_along_k(const Plan *plan, const MmaPlan *mma) {
    const MmaOperand *operand = &mma->operands[0];
    const Layout *layout = plan_of(plan, operand->root)->layout;
    return type_bits(operand->root->type) != 16 || !layout->reg_bits ||
           layout->reg[0] != operand->from_result.to[mma->rows.first];
}

/* Scales and padded factors have short runs of adjacent bytes in shared memory. A load is staged
 * in their layout if it can copy four bytes or more at a time. */
static void stage_in_short_copies(const Plan *plan, MmaOperand *operand) {
    MemoryPlan *memory = plan_of(plan, operand->root)->memory;
    int bits = 0;
    while (bits < memory_copy_bits(memory) &&
           operand->described->column[memory->order[bits]] == 1u << bits)
        bits++;
    if (!memory->staged && bits >= LEAST_COPY_LOG2) {
        memory->vector_bits = smaller(memory->vector_bits, bits);
        memory->ragged_copy_bits = smaller(memory->ragged_copy_bits, bits);
        memory->staged = operand->described;
        load_stage(plan, operand->root, NULL);
    }
    if (memory->staged && swizzle_equal(memory->staged, operand->described)) {
        operand->described = memory->staged;
        memory->is_described = true;
    }
}

static void plan_described_factor(const Plan *plan, const Op *op, int side, const Layout *whole) {
    MmaPlan *mma = plan_of(plan, op)->mma;
    MmaOperand *operand = &mma->operands[side];
    bool is_padded = scaled_is_padded(mma, side);
    if (is_padded)
        mma_describe_operand(plan, mma, side, true);
    if (load_can_be_staged(plan, operand->root) && is_padded)
        stage_in_short_copies(plan, operand);
    else if (load_can_be_staged(plan, operand->root))
        stage_for_descriptor(plan, mma, side);
    plan_detour(plan, mma, side, whole);
    if (mma->kind == MMA_TENSOR && !operand->described && !suits_tensor_memory(plan, op, whole))
        mma_describe_operand(plan, mma, side, is_held_along_k(plan, mma));
}

/* Writes a layout in the order of its addresses, a word for each thread. */
static Layout wordwise_layout(const Plan *plan, const MmaOperand *operand) {
    Bit order[INDEX_BITS];
    int count = 0;
    for (uint32_t offset = 1; offset < operand->described->size_bytes; offset *= 2) {
        for (int bit = 0; bit < INDEX_BITS; bit++) {
            if (operand->described->column[bit] == offset)
                order[count++] = (Bit)bit;
        }
    }
    int vector_bits = smaller(operand->described->vector_bits, LEAST_COPY_LOG2);
    return layout_blocked(order, count, vector_bits, plan->thread_bits);
}

static void plan_described_scales(const Plan *plan, const Op *op, int side) {
    MmaOperand *operand = &plan_of(plan, op)->mma->operands[side];
    const Op *root = operand->root;
    if (load_can_be_staged(plan, root))
        stage_in_short_copies(plan, operand);
    bool has_arrived =
        op_is_load(root) && plan_of(plan, root)->memory->staged == operand->described;
    if (has_arrived || !plan_of(plan, op)->loop_depth || loop_between(root, op))
        return;
    job_remark(plan->job, op->location,
               "the %s scales pass through registers, so each product waits for the one before; "
               "load four or more at a time along K, from an array that has them side by side",
               side == MMA_LEFT_SCALE ? "left" : "right");
    BitMap to_load;
    const Op *load = trace_load(plan, root, &to_load);
    if (load && !plan_of(plan, load)->memory->staged)
        route(plan, root, load, wordwise_layout(plan, operand));
}

static void plan_operand(const Plan *plan, Op *op, int side) {
    MmaPlan *mma = plan_of(plan, op)->mma;
    MmaOperand *operand = &mma->operands[side];
    const Op *root = operand->root;
    Layout whole = mma_operand_layout(mma, side, &mma->layout, mma->k_bits);
    if (mma_takes_descriptors(mma) && side >= MMA_LEFT_SCALE)
        plan_described_scales(plan, op, side);
    else if (mma_takes_descriptors(mma))
        plan_described_factor(plan, op, side, &whole);
    if (load_can_be_staged(plan, root) && !operand->described)
        load_stage(plan, root, &whole);

    if (!plan->limits.has_buffers || !tile_bits(root->type) ||
        (plan_of(plan, root)->is_free && !operand->described))
        return;
    operand->prepared_before = loop_between(root, op);
    if (!operand->prepared_before)
        return;
    operand->stays_in_registers = !operand->described && mma->kind != MMA_SCALAR &&
                                  whole.reg_bits + element_log2(root->type) <= HELD_BYTES_LOG2;
    OpList *products = &plan_of(plan, operand->prepared_before)->loop->products;
    if (!products->count || products->items[products->count - 1] != op)
        SCRATCH_PUSH(plan->job, *products, op);
}

void plan_staging(Plan *plan) {
    for (uint32_t position = 0; position < plan->ops.count; position++) {
        Op *op = plan->ops.items[position];
        bool is_factor_sized = plan->has_product && op_accesses_memory(op) && !access_stored(op);
        if (is_factor_sized) {
            uint64_t size_bytes = type_element_count(op->type) * type_bytes(op->type);
            plan->is_cramped |= size_bytes > plan->shared_budget_bytes &&
                                size_bytes <= shared_limit_bytes(plan->job);
        }
        for (int side = 0; op->code == OP_MMA && side < plan_of(plan, op)->mma->operand_count;
             side++)
            plan_operand(plan, op, side);
    }
}
