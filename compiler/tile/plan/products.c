/* Chooses the instruction for each matrix product, and shares its accumulator among the warps. */
#include "compiler/tile/plan/products.h"

#include "compiler/tile/plan/scales.h"
#include "compiler/tile/plan/tensor_memory.h"
#include "compiler/tile/plan/tensor_scales.h"

/* Every instruction has 8 columns. */
#define COLUMN_BITS 3
#define SCALAR_STEP_BITS 2
/* The fewest that a thread needs besides its accumulators. */
#define WARPGROUP_SPARE_REGISTERS 32u

/* The best instruction for a type comes first. */
static const MmaShape shapes[] = {
    {SCALAR_F16, SCALAR_F32, 80, 1, true, true, "m16n8k16"},
    {SCALAR_F16, SCALAR_F32, 75, 1, true, false, "m16n8k8"},
    {SCALAR_F16, SCALAR_F16, 80, 1, true, true, "m16n8k16"},
    {SCALAR_F16, SCALAR_F16, 75, 1, true, false, "m16n8k8"},
    {SCALAR_BF16, SCALAR_F32, 80, 1, true, true, "m16n8k16"},
    {SCALAR_BF16, SCALAR_F32, 80, 1, true, false, "m16n8k8"},
    {SCALAR_TF32, SCALAR_F32, 80, 0, true, true, "m16n8k8"},
    {SCALAR_TF32, SCALAR_F32, 80, 0, true, false, "m16n8k4"},
    {SCALAR_I8, SCALAR_I32, 80, 2, true, true, "m16n8k32"},
    {SCALAR_I8, SCALAR_I32, 80, 2, true, false, "m16n8k16"},
    {SCALAR_I8, SCALAR_I32, 75, 2, false, false, "m8n8k16"},
    {SCALAR_F8E4M3, SCALAR_F32, 89, 2, true, true, "m16n8k32"},
    {SCALAR_F8E5M2, SCALAR_F32, 89, 2, true, true, "m16n8k32"},
    {SCALAR_F64, SCALAR_F64, 80, 0, false, false, "m8n8k4"},
};

static int shape_k_bits(const MmaShape *shape) {
    return shape->word_bits + 2 + shape->has_two_words;
}

const MmaShape *mma_find_shape(const Job *job, Type input, Type accumulator, int k_bits) {
    bool is_fp8 = type_is_float(input) && type_bits(input) == 8;
    if (!job_has(job, is_fp8 ? FEATURE_FP8_MMA : FEATURE_MMA))
        return NULL;
    for (size_t index = 0; index < COUNT_OF(shapes); index++) {
        const MmaShape *shape = &shapes[index];
        if (shape->input == input->scalar && shape->accumulator == accumulator->scalar &&
            job->target->sm >= shape->first_sm && k_bits >= shape_k_bits(shape))
            return shape;
    }
    return NULL;
}

static Field batch_field(const Op *op) {
    return op->type->rank == 3 ? tile_field(op->type, 0) : (Field){0, 0};
}

MmaOperand mma_operand_begin(const Op *op, const MmaPlan *mma, int side) {
    Value root = op->operands[mma_operand_slot(side)];
    unsigned rank = root->type->rank;
    unsigned is_right = side % 2;
    MmaOperand operand = {root->type->scalar, root, bitmap_empty(), bitmap_empty()};
    bitmap_link(&operand.from_result, is_right ? mma->columns : mma->rows,
                tile_field(root->type, rank - 2 + is_right));
    if (rank == 3)
        bitmap_link(&operand.from_result, batch_field(op), tile_field(root->type, 0));
    bitmap_link(&operand.from_k, (Field){0, INDEX_BITS},
                tile_field(root->type, rank - 1 - is_right));
    return operand;
}

void mma_operand_pass(MmaOperand *operand) {
    BitMap map = bitmap_of_operand(operand->root, 0);
    operand->from_result = bitmap_compose(&operand->from_result, &map);
    operand->from_k = bitmap_compose(&operand->from_k, &map);
    operand->root = operand->root->operands[0];
}

static void trace_operands(const Plan *plan, const Op *op, MmaPlan *mma) {
    if (op->operands[mma_operand_slot(MMA_LEFT_SCALE)]) {
        scaled_trace_operands(plan, op, mma);
        return;
    }
    mma->operand_count = 2;
    for (int side = 0; side < 2; side++) {
        MmaOperand *operand = &mma->operands[side];
        *operand = mma_operand_begin(op, mma, side);
        while (op_only_rearranges(operand->root) && plan_is_lazy(plan, operand->root))
            mma_operand_pass(operand);
    }
}

/* Whether some product's result becomes a left operand, as in attention. */
static bool has_chained_products(const Plan *plan) {
    bool *is_derived = JOB_ARRAY(plan->job, bool, plan->function->value_count);
    for (uint32_t position = 0; position < plan->ops.count; position++) {
        const Op *op = plan->ops.items[position];
        if (op->code == OP_MMA && is_derived[op->operands[0]->id])
            return true;
        bool derives = op->code == OP_MMA;
        for (uint32_t index = 0; index < op->operand_count; index++)
            derives |= op->operands[index] && is_derived[op->operands[index]->id];
        /* What a branch yields is as derived as anything inside it. */
        const Op *defined = op->code == OP_YIELD ? op->parent->owner : op;
        is_derived[op->id] = derives;
        for (uint32_t index = 0; index < defined->result_count; index++)
            is_derived[defined->results[index]->id] |= derives;
    }
    return false;
}

static Bit take_lowest(Field *field) {
    if (field->count <= 0)
        return NO_BIT;
    field->count--;
    return field->first++;
}

static Bit take_highest(Field *field) {
    return field->count > 0 ? field->first + --field->count : NO_BIT;
}

static void add_registers(Layout *layout, Field field) {
    while (field.count > 0)
        layout_add_register(layout, take_lowest(&field));
}

/* Square warp tiles load the fewest fragments. But a chain of products needs whole rows in each
 * warp, and so does wgmma, which shares its right operand among the rows. */
static Layout tensor_core_layout(const Plan *plan, const Op *op, const MmaPlan *mma,
                                 bool prefers_rows) {
    Field rows = mma->rows;
    Field columns = mma->columns;
    Field batch = batch_field(op);
    Layout layout = layout_empty();
    layout_add_register(&layout, take_lowest(&columns));
    for (int lane = 0; lane < LANE_BITS; lane++)
        layout.thread[lane] = take_lowest(lane < 2 ? &columns : &rows);
    if (mma->shape->has_16_rows)
        layout_add_register(&layout, take_lowest(&rows));
    for (int warp = LANE_BITS; warp < plan->thread_bits; warp++) {
        bool by_rows = prefers_rows || rows.count + mma->shape->has_16_rows >= columns.count;
        if (batch.count && mma->kind != MMA_WARPGROUP)
            layout.thread[warp] = take_lowest(&batch);
        else if (rows.count && (by_rows || !columns.count))
            layout.thread[warp] = take_lowest(&rows);
        else
            layout.thread[warp] = take_highest(batch.count ? &batch : &columns);
    }
    add_registers(&layout, columns);
    add_registers(&layout, rows);
    add_registers(&layout, batch);
    return layout;
}

/* Each thread takes a block of rows by columns, so that each operand that it loads serves many. */
static Layout scalar_layout(const Plan *plan, const Op *op, const MmaPlan *mma) {
    Field rows = mma->rows;
    Field columns = mma->columns;
    Field batch = batch_field(op);
    Layout layout = layout_empty();
    int spare_bits = tile_bits(op->type) - plan->thread_bits;
    for (int position = 0; position < smaller((spare_bits + 1) / 2, 2); position++)
        layout_add_register(&layout, take_lowest(&columns));
    for (int position = 0; position < plan->thread_bits; position++) {
        bool by_columns = position < 3 || columns.count + layout.reg_bits > rows.count;
        Field *field = columns.count && (by_columns || !rows.count) ? &columns : &rows;
        if (batch.count && (position >= LANE_BITS || !field->count))
            field = &batch;
        layout.thread[position] = take_lowest(field);
    }
    add_registers(&layout, rows);
    add_registers(&layout, columns);
    add_registers(&layout, batch);
    return layout;
}

Layout mma_operand_layout(const MmaPlan *mma, int side, const Layout *accumulator, int k_bits) {
    if (side >= MMA_LEFT_SCALE)
        return scaled_fragment_layout(mma, side, accumulator, k_bits);
    if (mma->kind == MMA_TENSOR && side == 0)
        return tensor_operand_layout(mma);
    const MmaOperand *operand = &mma->operands[side];
    const Bit *k = operand->from_k.to;
    Layout outer = layout_map(accumulator, &operand->from_result);
    Layout layout = layout_without_registers(&outer, UINT32_MAX);
    int next = mma->kind == MMA_SCALAR ? mma->step_bits : mma->shape->word_bits;
    for (int position = 0; position < next; position++)
        layout_add_register(&layout, k[position]);
    if (mma->kind != MMA_SCALAR) {
        /* Lanes run along K in fours, and then across eight rows or columns. */
        Field across = side ? mma->columns : mma->rows;
        for (int lane = 0; lane < LANE_BITS; lane++) {
            Bit bit = lane < 2 ? NO_BIT : field_bit(across, lane - 2);
            layout.thread[lane] = bit == NO_BIT ? NO_BIT : operand->from_result.to[bit];
        }
        layout.thread[0] = k[next++];
        layout.thread[1] = k[next++];
        if (side == 0 && mma->shape->has_16_rows && across.count > 3)
            layout_add_register(&layout, operand->from_result.to[across.first + 3]);
    }
    for (; next < k_bits; next++)
        layout_add_register(&layout, k[next]);
    for (int position = 0; position < outer.reg_bits; position++)
        layout_complete(&layout, bit_mask(outer.reg[position]));
    return layout;
}

static BitMap map_of_field(const BitMap *map, Field field) {
    BitMap part = bitmap_empty();
    bitmap_link(&part, (Field){0, field.count}, field);
    return bitmap_compose(&part, map);
}

/* K's lowest bit chooses within a byte. A bit that the root lacks holds the gap's place. */
static SharedLayout padded_layout(const MmaOperand *operand, const BitMap *across,
                                  const BitMap *batch) {
    Bit gap = (Bit)tile_bits(operand->root->type);
    BitMap along_k = operand->from_k;
    memmove(along_k.to, along_k.to + 1, PADDED_RUN_BITS * sizeof(Bit));
    along_k.to[PADDED_RUN_BITS] = gap;
    SharedLayout shared = swizzle_for_descriptor(0, &along_k, across, batch);
    shared.column[gap] = 0;
    shared.vector_bits = PADDED_RUN_BITS;
    return shared;
}

void mma_describe_operand(const Plan *plan, MmaPlan *mma, int side, bool is_k_major) {
    MmaOperand *operand = &mma->operands[side];
    int batch_first = mma->rows.first + mma->rows.count;
    BitMap across = map_of_field(&operand->from_result, side ? mma->columns : mma->rows);
    int kept = 0;
    for (int bit = 0; bit < INDEX_BITS; bit++) {
        if (!(bit_mask(across.to[bit]) & operand->half_mask))
            across.to[kept++] = across.to[bit];
    }
    BitMap batch =
        map_of_field(&operand->from_result, (Field){batch_first, INDEX_BITS - batch_first});
    SharedLayout shared =
        scaled_is_padded(mma, side)
            ? padded_layout(operand, &across, &batch)
            : swizzle_for_descriptor(element_log2(operand->root->type),
                                     is_k_major ? &operand->from_k : &across,
                                     is_k_major ? &across : &operand->from_k, &batch);
    operand->described = job_copy(plan->job, &shared, 1, sizeof(shared));
    operand->is_k_major = is_k_major;
}

/* wgmma adds products of fp8 with less than f32's precision. A short sum from zero has nothing to
 * be promoted into. */
static bool needs_promotion(const Op *op, const MmaPlan *mma) {
    Type input = op->operands[0]->type;
    bool is_from_zero = value_is_constant(op->operands[2]) && op->operands[2]->immediate == 0;
    return type_is_float(input) && type_bits(input) == 8 && !(op->flags & FLAG_FAST) &&
           !(is_from_zero && mma->k_bits <= PROMOTED_K_BITS);
}

static bool has_broadcast_operand(const Op *op, const MmaPlan *mma) {
    for (int side = 0; side < 2; side++) {
        const MmaOperand *operand = &mma->operands[side];
        int pair_bits = operand->element == SCALAR_F4E2M1;
        if (tile_bits(operand->root->type) + pair_bits != tile_bits(op->operands[side]->type))
            return true;
    }
    return false;
}

/* Why the product cannot use wgmma and what to change, or null if it can. */
static const char *warpgroup_obstacle(const Plan *plan, const Op *op, const MmaPlan *mma) {
    int accumulator_bits = tile_bits(op->type) - plan->thread_bits;
    if (!mma->shape->has_two_words)
        return "it takes no f64, and 32 bytes along K; use tiles with a longer K";
    if (mma->rows.count < WARPGROUP_ROW_BITS || mma->columns.count < COLUMN_BITS)
        return "it takes 64 rows and 8 columns; use larger tiles, or transpose the product";
    if (plan->thread_bits < WARPGROUP_THREAD_BITS)
        return "it takes 4 warps; ask for that many";
    if (accumulator_bits < 2)
        return "the result is too small to share among the warps; use larger tiles";
    /* wgmma cannot spill its accumulators. */
    uint32_t registers = (1u << smaller(accumulator_bits, INDEX_BITS)) + WARPGROUP_SPARE_REGISTERS;
    if (needs_promotion(op, mma))
        registers += 1u << smaller(accumulator_bits, PROMOTED_REGISTER_BITS);
    if (accumulator_bits > plan->register_limit_bits || registers > registers_for_each(plan, 1))
        return "the result does not fit the registers; use smaller tiles";
    if (has_broadcast_operand(op, mma))
        return "an operand is broadcast; load it whole";
    return plan->limits.has_buffers ? NULL : "shared memory is full; use smaller tiles";
}

static bool suits_warpgroup(const Plan *plan, const Op *op, const MmaPlan *mma) {
    if (!job_has(plan->job, FEATURE_WGMMA))
        return false;
    const char *obstacle = warpgroup_obstacle(plan, op, mma);
    if (obstacle)
        job_remark(plan->job, op->location, "mma uses mma.sync and not the faster wgmma: %s",
                   obstacle);
    return !obstacle;
}

static bool suits_tensor_memory(const Plan *plan, const Op *op, MmaPlan *mma) {
    if (!job_has(plan->job, FEATURE_TCGEN05))
        return false;
    const char *obstacle = tensor_product_obstacle(plan, op);
    if (!obstacle && has_broadcast_operand(op, mma))
        obstacle = "an operand is broadcast; load it whole";
    if (!obstacle &&
        (plan->thread_bits < WARPGROUP_THREAD_BITS || plan->thread_bits > ROOMY_THREAD_BITS))
        obstacle = "it takes 4 or 8 warps; ask for that many";
    if (obstacle)
        job_remark(plan->job, op->location, "mma uses mma.sync and not the faster tcgen05: %s",
                   obstacle);
    mma->tensor_obstacle = obstacle;
    return !obstacle;
}

/* Warpgroups work apart only in a chain of products, where each has rows of its own in them all. */
static void plan_tensor_product(Plan *plan, const Op *op, MmaPlan *mma, bool is_chained) {
    if (!plan->tensor_memory) {
        plan->tensor_memory = JOB_NEW(plan->job, TensorMemory);
        plan->tensor_memory->is_by_warpgroup = is_chained && plan->thread_bits == ROOMY_THREAD_BITS;
    }
    plan->tensor_memory->is_by_warpgroup &= mma->rows.count > TENSOR_LANE_BITS;
    mma->kind = MMA_TENSOR;
    mma->layout = tensor_sums_layout(plan, op, mma, is_chained);
    tensor_scales_describe(plan, mma);
    mma_describe_operand(plan, mma, 1, true);
}

static void plan_product(Plan *plan, const Op *op, bool is_chained) {
    MmaPlan *mma = JOB_NEW(plan->job, MmaPlan);
    Type left = op->operands[0]->type;
    unsigned rank = op->type->rank;
    mma->rows = tile_field(op->type, rank - 2);
    mma->columns = tile_field(op->type, rank - 1);
    mma->k_bits = tile_field(left, rank - 1).count;
    trace_operands(plan, op, mma);
    plan_of(plan, op)->mma = mma;

    mma->shape =
        mma->scaled ? &mma->scaled->shape : mma_find_shape(plan->job, left, op->type, mma->k_bits);
    if (!mma->shape) {
        job_remark(plan->job, op->location,
                   "mma uses no tensor cores: %s has no instruction for %s with so short a K",
                   plan->job->target->name, type_name(plan->job, left));
        mma->kind = MMA_SCALAR;
        mma->step_bits = smaller(mma->k_bits, SCALAR_STEP_BITS);
        mma->layout = scalar_layout(plan, op, mma);
        return;
    }
    mma->step_bits = shape_k_bits(mma->shape);
    if (suits_tensor_memory(plan, op, mma)) {
        plan_tensor_product(plan, op, mma, is_chained);
        return;
    }
    mma->kind = suits_warpgroup(plan, op, mma) ? MMA_WARPGROUP : MMA_WARP;
    mma->layout = tensor_core_layout(plan, op, mma, is_chained || mma->kind == MMA_WARPGROUP);
    if (mma->kind == MMA_WARPGROUP) {
        plan->has_warpgroup_mma = true;
        mma->is_promoted = needs_promotion(op, mma);
        mma_describe_operand(plan, mma, 1, true);
    }
}

void plan_products(Plan *plan) {
    bool is_chained = has_chained_products(plan);
    for (uint32_t position = 0; position < plan->ops.count; position++) {
        if (plan->ops.items[position]->code == OP_MMA)
            plan_product(plan, plan->ops.items[position], is_chained);
    }
}
