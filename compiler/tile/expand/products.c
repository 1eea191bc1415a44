/* Lowers matrix products to mma.sync, or to multiply-adds where no tensor core fits. */
#include "compiler/tile/expand/products.h"

#include "compiler/tile/expand/hazards.h"
#include "compiler/tile/expand/ops.h"
#include "compiler/tile/expand/tiles.h"
#include "compiler/tile/expand/words.h"
#include "compiler/tile/plan/scales.h"

/* Log2 of accumulator registers times steps along K, beyond which the steps are a loop. */
#define MOST_UNROLLED_BITS 11
#define MOST_UNROLLED_SCALAR_BITS 7
#define MOST_INPUTS 12
/* Scales are fetched for several steps at once, a word for each row. */
#define SCALES_IN_WORD_BITS 2

/* One step along K: each operand's elements, and how to find them. */
typedef struct {
    const Op *op;
    const MmaPlan *mma;
    const Layout *accumulator;
    Layout layouts[MOST_MMA_OPERANDS];
    const Value *elements[MOST_MMA_OPERANDS];
    uint32_t first_k; /* of this step, within the part of K that the scales were fetched for */
} Step;

static Value operand_element(const Step *step, int side, uint32_t result_index, uint32_t k) {
    const MmaOperand *operand = &step->mma->operands[side];
    uint32_t index =
        bitmap_apply(&operand->from_result, result_index) | bitmap_apply(&operand->from_k, k);
    return step->elements[side][layout_register_of(&step->layouts[side], index)];
}

const char *product_type_name(const Op *op, int side) {
    switch (op->operands[side]->type->scalar) {
    case SCALAR_I8:
        return op->flags & (side ? FLAG_UNSIGNED_RIGHT : FLAG_UNSIGNED) ? "u8" : "s8";
    case SCALAR_I32:
        return "s32";
    case SCALAR_F8E4M3:
        return "e4m3";
    case SCALAR_F8E5M2:
        return "e5m2";
    default:
        return scalar_infos[op->operands[side]->type->scalar].name;
    }
}

const char *product_saturation(const Op *op) {
    return op->flags & FLAG_SATURATE ? ".satfinite" : "";
}

void product_add_registers(Job *job, Text *text, uint32_t first, uint32_t count,
                           const char *prefix) {
    for (uint32_t index = 0; index < count; index++)
        text_format(job, text, "%s%s%u", index ? ", " : "{", prefix, first + index);
    text_add(job, text, "}");
}

static uint32_t accumulator_elements(const MmaShape *shape) {
    return shape->has_16_rows ? 4 : 2;
}

static void add_scaled_opcode(Job *job, Text *text, const MmaPlan *mma) {
    const char *names[2];
    for (int side = 0; side < 2; side++)
        names[side] = strchr(scalar_infos[mma->operands[side].element].name, 'e');
    text_format(job, text, "mma.sync.aligned.%s.row.col.%s.f32.%s.%s.f32.%s ", mma->shape->shape,
                mma->scaled->warp_kind, names[0], names[1],
                mma->scaled->scale == SCALAR_F8E8M0 ? "ue8m0" : "ue4m3");
}

static const char *warp_template(Job *job, const Op *op, const MmaPlan *mma) {
    const MmaShape *shape = mma->shape;
    uint32_t results = accumulator_elements(shape) / (shape->accumulator == SCALAR_F16 ? 2 : 1);
    uint32_t counts[] = {results, 1u << (shape->has_16_rows + shape->has_two_words),
                         1u << shape->has_two_words, results};
    const char *sum = product_type_name(op, 2);
    Text text = {0};
    if (mma->scaled)
        add_scaled_opcode(job, &text, mma);
    else
        text_format(job, &text, "mma.sync.aligned.%s.row.col%s.%s.%s.%s.%s ", shape->shape,
                    product_saturation(op), sum, product_type_name(op, 0), product_type_name(op, 1),
                    sum);
    uint32_t first = 0;
    for (size_t part = 0; part < COUNT_OF(counts); first += counts[part++]) {
        text_add(job, &text, part ? ", " : "");
        product_add_registers(job, &text, first, counts[part], part ? "$r" : "$");
    }
    if (mma->scaled)
        text_format(job, &text, ", $r%u, {0, 0}, $r%u, {0, 0}", first, first + 1);
    return text.data;
}

/* Appends the words of one fragment: the rows come first, then the second word of K. */
static uint32_t add_fragment(Lowering *lowering, const Step *step, int side, uint32_t result_index,
                             Value *words) {
    const MmaShape *shape = step->mma->shape;
    uint32_t row_count = side == 0 && shape->has_16_rows ? 2 : 1;
    uint32_t lower_rows = bit_mask(field_bit(step->mma->rows, 3));
    Value elements[16];
    uint32_t count = 0;
    for (uint32_t word = 0; word <= shape->has_two_words; word++) {
        for (uint32_t row = 0; row < row_count; row++) {
            for (uint32_t part = 0; part < 1u << shape->word_bits; part++)
                elements[count++] =
                    operand_element(step, side, result_index | (row ? lower_rows : 0),
                                    word << (shape->word_bits + 2) | part);
        }
    }
    return words_from_elements(lowering, elements[0]->type, elements, count, words);
}

/* The low bytes of a word, one for each run of the step. */
static Value scale_word(Lowering *lowering, const Step *step, int side, uint32_t result_index) {
    int run_bits = step->mma->scaled->run_bits;
    uint32_t count = 1u << (SCALED_STEP_BITS - run_bits);
    Value scales[1 << SCALES_IN_WORD_BITS];
    for (uint32_t run = 0; run < count; run++)
        scales[run] = operand_element(step, side, result_index, step->first_k | run << run_bits);
    Value word;
    words_from_elements(lowering, scales[0]->type, scales, count, &word);
    return build_convert(lowering->builder, TYPE(I32), FLAG_UNSIGNED, word);
}

static void multiply_fragments(Lowering *lowering, const Step *step, const char *template,
                               Value *sums) {
    const MmaPlan *mma = step->mma;
    Type type = machine_type(step->op->type);
    Bit own_bits[] = {field_bit(mma->columns, 0), field_bit(mma->rows, 3)};
    Vector fragment = vector_of(step->accumulator, own_bits, 1 + mma->shape->has_16_rows);
    for (uint32_t reg = 0; reg < layout_registers(step->accumulator); reg++) {
        if (reg & fragment.mask)
            continue;
        uint32_t index = layout_index_of(step->accumulator, reg);
        Value inputs[MOST_INPUTS];
        uint32_t count = add_fragment(lowering, step, 0, index, inputs);
        count += add_fragment(lowering, step, 1, index, inputs + count);
        Value elements[4];
        for (uint32_t element = 0; element < fragment.count; element++)
            elements[element] = sums[reg + fragment.offsets[element]];
        uint32_t results =
            words_from_elements(lowering, type, elements, fragment.count, inputs + count);
        bool is_fp8 = type_is_float(step->op->operands[0]->type) && mma->shape->word_bits == 2;
        /* It is not pure: every lane of the warp must reach it together. */
        PtxRequest request = {template, FLAG_DROPPABLE,  inputs[count]->type,           results,
                              inputs,   count + results, .ptx_version = is_fp8 ? 84 : 0};
        for (int side = MMA_LEFT_SCALE; side < mma->operand_count; side++)
            inputs[request.input_count++] = scale_word(lowering, step, side, index);
        elements_from_words(lowering, type, build_ptx(lowering->builder, &request), fragment.count,
                            elements);
        for (uint32_t element = 0; element < fragment.count; element++)
            sums[reg + fragment.offsets[element]] = elements[element];
    }
}

/* Without tensor cores, halves are summed in f32 and rounded once at the end. */
static Type summing_type(const Op *op, const MmaPlan *mma) {
    bool is_half = mma->kind == MMA_SCALAR && type_is_float(op->type) && type_bits(op->type) == 16;
    return is_half ? TYPE(F32) : machine_type(op->type);
}

/* A tf32 from memory may have low bits, which tensor cores ignore. */
static Value widen(Builder *builder, Value element, Type type, bool is_unsigned) {
    if (element->type != TYPE(TF32))
        return build_convert(builder, type, is_unsigned ? FLAG_UNSIGNED : 0, element);
    Value bits =
        build_immediate(builder, OP_AND, 0, build_bitcast(builder, TYPE(I32), element), ~0x1FFF);
    return build_bitcast(builder, TYPE(F32), bits);
}

static void multiply_scalars(Lowering *lowering, Step *step, Value *sums) {
    Builder *builder = lowering->builder;
    for (int side = 0; side < 2; side++) {
        bool is_unsigned = step->op->flags & (side ? FLAG_UNSIGNED_RIGHT : FLAG_UNSIGNED);
        Value *widened = new_values(lowering, layout_registers(&step->layouts[side]));
        for (uint32_t reg = 0; reg < layout_registers(&step->layouts[side]); reg++)
            widened[reg] = widen(builder, step->elements[side][reg], sums[0]->type, is_unsigned);
        step->elements[side] = widened;
    }
    for (uint32_t k = 0; k < 1u << step->mma->step_bits; k++) {
        for (uint32_t reg = 0; reg < layout_registers(step->accumulator); reg++) {
            uint32_t index = layout_index_of(step->accumulator, reg);
            sums[reg] = build_fma(builder, operand_element(step, 0, index, k),
                                  operand_element(step, 1, index, k), sums[reg]);
        }
    }
}

static Value *converted(Lowering *lowering, const Value *values, uint32_t count, Type type) {
    Value *result = new_values(lowering, count);
    for (uint32_t reg = 0; reg < count; reg++)
        result[reg] = build_convert(lowering->builder, type, 0, values[reg]);
    return result;
}

static void get_operand(Lowering *lowering, Step *step, int side, const Slice *result,
                        const Slice *k, int k_bits) {
    const MmaOperand *operand = &step->mma->operands[side];
    Slice slice = slice_map(lowering, result, &operand->from_result);
    Slice along = slice_map(lowering, k, &operand->from_k);
    slice_shift(lowering, &slice, &along);
    slice.layout = mma_operand_layout(step->mma, side, &result->layout, k_bits);
    step->layouts[side] = slice.layout;
    step->elements[side] = tile_get(lowering, step->op->operands[mma_operand_slot(side)], &slice);
}

/* The steps that differ only in the lowest `unrolled_bits` of K are not in a loop. */
static void get_step(Lowering *lowering, Step *step, const Slice *result, const Slice *k,
                     int unrolled_bits) {
    const MmaPlan *mma = step->mma;
    for (int side = 0; side < 2; side++)
        get_operand(lowering, step, side, result, k, mma->step_bits);
    if (!mma->scaled)
        return;
    int k_bits = smaller(mma->scaled->run_bits + SCALES_IN_WORD_BITS, unrolled_bits);
    Slice steps = *k;
    step->first_k = k->fixed & ((1u << k_bits) - 1);
    steps.fixed -= step->first_k;
    for (int side = MMA_LEFT_SCALE; side < mma->operand_count; side++)
        get_operand(lowering, step, side, result, &steps, k_bits);
}

static const Value *multiply_slice(Lowering *lowering, const Op *op, const Slice *slice) {
    const MmaPlan *mma = plan_of(lowering->plan, op)->mma;
    uint32_t count = layout_registers(&slice->layout);
    const Value *initial = converted(lowering, tile_get(lowering, op->operands[2], slice), count,
                                     summing_type(op, mma));
    const char *template = mma->shape ? warp_template(lowering->job, op, mma) : NULL;
    int most_bits = mma->shape ? MOST_UNROLLED_BITS : MOST_UNROLLED_SCALAR_BITS;
    int unrolled = smaller(larger(most_bits - larger(slice->layout.reg_bits, 4), 0),
                           mma->k_bits - mma->step_bits);
    Field looped = {mma->step_bits + unrolled, mma->k_bits - mma->step_bits - unrolled};
    Slice k = {layout_empty()};
    layout_complete(&k.layout, field_mask(looped));

    Chunks chunks;
    chunks_walk(lowering, &chunks, &k, (ChunkWalk){field_mask(looped), false, initial, count});
    Value *sums = job_copy(lowering->job, chunks.carried, count, sizeof(Value));
    for (uint32_t number = 0; number < 1u << unrolled; number++) {
        Step step = {op, mma, &slice->layout};
        chunks.slice.fixed = number << mma->step_bits;
        get_step(lowering, &step, slice, &chunks.slice, looped.first);
        if (template)
            multiply_fragments(lowering, &step, template, sums);
        else
            multiply_scalars(lowering, &step, sums);
    }
    return converted(lowering, chunks_end(lowering, &chunks, sums), count, machine_type(op->type));
}

void lower_product(Lowering *lowering, const Op *op) {
    const MmaPlan *mma = plan_of(lowering->plan, op)->mma;
    if (mma->is_promoted) {
        lower_promoted_product(lowering, op);
        return;
    }
    /* Any barrier belongs before the loops over chunks and steps. */
    for (int side = 0; side < mma->operand_count; side++) {
        const Copy *copy =
            tile_find_copy(lowering, op->operands[mma_operand_slot(side)], IN_SHARED);
        if (copy)
            announce_shared(lowering, HAZARD_READ, copy->shared);
    }
    bool in_chunks = plan_chunk_bits(lowering->plan, &mma->layout) != 0;
    Copy *copy = tile_define(lowering, op, &mma->layout, in_chunks);
    Chunks chunks;
    chunks_begin(lowering, &chunks, &mma->layout);
    tile_put(lowering, op, copy, &chunks.slice, multiply_slice(lowering, op, &chunks.slice));
    chunks_end(lowering, &chunks, NULL);
}
