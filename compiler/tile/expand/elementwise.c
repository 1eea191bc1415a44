/* Applies a scalar op to each register of a slice. */
#include "compiler/math/routines.h"
#include "compiler/tile/expand/float_pairs.h"
#include "compiler/tile/expand/tiles.h"

#define MOST_OPERANDS 3
/* A saturating difference takes a few instructions, so it must save 16 sums to be worth making. */
#define FEWEST_STEPPED_BITS 4
#define MOST_STEP_BITS 30

static bool is_sign_extension(const Op *value) {
    return value->code == OP_CONVERT && value->operands[0]->type == TYPE(I32) &&
           value->type == TYPE(I64) && !(value->flags & FLAG_UNSIGNED);
}

/* The i32 that an i64 is the sign extension of, or null. */
static Value narrowed(Builder *builder, Value value) {
    if (is_sign_extension(value))
        return value->operands[0];
    if (value->type != TYPE(I64) || !value_is_constant(value))
        return NULL;
    int64_t number = constant_signed(value);
    return number == (int32_t)number ? build_i32(builder, (int32_t)number) : NULL;
}

static Value build_wide_product(Builder *builder, Value left, Value right) {
    Value operands[] = {left, right, NULL};
    return build_op(
        builder,
        &(Op){.code = OP_MUL_WIDE, .type = TYPE(I64), .operands = operands, .operand_count = 3});
}

/* The assembler fuses mul.wide with add well, but takes apart mad.wide where factors repeat. */
Value add_scaled(Lowering *lowering, Value addend, Value left, Value right) {
    Builder *builder = lowering->builder;
    Value narrow_left = left->type == TYPE(I32) ? left : narrowed(builder, left);
    Value narrow_right = right->type == TYPE(I32) ? right : narrowed(builder, right);
    if (narrow_left && narrow_right && !(value_is_constant(left) && value_is_constant(right)))
        return build_binary(builder, OP_ADD, addend,
                            build_wide_product(builder, narrow_left, narrow_right));
    left = build_convert(builder, TYPE(I64), 0, left);
    right = build_convert(builder, TYPE(I64), 0, right);
    return build_binary(builder, OP_ADD, addend, build_binary(builder, OP_MUL, left, right));
}

static Value build_offset(Lowering *lowering, const Op *op, Value pointer, Value count) {
    Builder *builder = lowering->builder;
    Type pointee = type_pointee(op->type);
    if (count->type != TYPE(I32) || (op->flags & FLAG_UNSIGNED))
        count = build_convert(builder, TYPE(I64), op->flags & FLAG_UNSIGNED, count);
    if (type_bits(pointee) == 4) {
        count = build_immediate(builder, OP_SHR, 0, count, 1);
        return add_scaled(lowering, pointer, count, build_i32(builder, 1));
    }
    return add_scaled(lowering, pointer, count, build_i32(builder, (int32_t)type_bytes(pointee)));
}

/* Front ends widen indices to 64 bits before they compare or scale them. Sign extension keeps both
 * the signed and the unsigned order, so the 32-bit values serve. */
static Value build_on_narrow(Builder *builder, Op *request) {
    bool is_comparison = op_has(request, TRAIT_COMPARISON);
    if ((!is_comparison && (request->code != OP_MUL || (request->flags & FLAG_SATURATE))) ||
        (!is_sign_extension(request->operands[0]) && !is_sign_extension(request->operands[1])))
        return NULL;
    Value left = narrowed(builder, request->operands[0]);
    Value right = narrowed(builder, request->operands[1]);
    if (!left || !right)
        return NULL;
    if (is_comparison)
        return build_flagged(builder, request->code, request->flags, left, right);
    return build_wide_product(builder, left, right);
}

static Type pair_type(Type type) {
    if (type->scalar == SCALAR_F16)
        return TYPE(F16X2);
    return type->scalar == SCALAR_BF16 ? TYPE(BF16X2) : NULL;
}

static bool works_on_pairs(const Op *op) {
    if (!pair_type(op->type) || op->rounding > ROUNDING_NEAREST_EVEN ||
        (op->flags & (FLAG_FLUSH | FLAG_SATURATE)))
        return false;
    switch (op->code) {
    case OP_ADD:
    case OP_SUB:
    case OP_MUL:
    case OP_FMA:
    case OP_MIN:
    case OP_MAX:
    case OP_NEG:
    case OP_ABS:
        return true;
    case OP_CONVERT:
        return op->operands[0]->type->scalar == SCALAR_F32;
    default:
        return false;
    }
}

static void compute_pair(Builder *builder, Op request, const Value *const *sources, uint32_t reg,
                         Value *values) {
    Type element = request.type;
    request.type = pair_type(element);
    Value pair;
    if (request.code == OP_CONVERT) {
        pair = math_convert_pair(builder, request.type, sources[0][reg], sources[0][reg + 1]);
    } else {
        for (uint32_t index = 0; index < request.operand_count; index++)
            request.operands[index] =
                build_join_bits(builder, request.type, sources[index] + reg, 2);
        pair = build_op(builder, &request);
    }
    values[reg] = build_split_bits(builder, element, pair, 0);
    values[reg + 1] = build_split_bits(builder, element, pair, 1);
}

/* Where ranges show that an op's operands are harmless, its guards can go. */
static uint32_t proved_flags(const Plan *plan, const Op *op) {
    if (op->operand_count != 2 || !type_is_integer(op->type))
        return 0;
    Range left = facts_of(plan, op->operands[0])->range;
    Range right = facts_of(plan, op->operands[1])->range;
    if (op->code == OP_SHL || op->code == OP_SHR)
        return right.low >= 0 && right.high < type_bits(op->type) ? FLAG_IN_RANGE : 0;
    if (op->code != OP_DIV && op->code != OP_REM)
        return 0;
    bool are_natural = left.low >= 0 && right.low >= 0;
    return (right.low > 0 ? FLAG_IN_RANGE : 0) | (are_natural ? FLAG_UNSIGNED : 0);
}

static bool fits_i32(const Plan *plan, const Op *value) {
    Range range = facts_of(plan, value)->range;
    return range.low >= INT32_MIN && range.high <= INT32_MAX;
}

/* Division takes three times as long in 64 bits. A natural dividend cannot overflow in 32. */
static bool divides_narrow(const Plan *plan, const Op *op) {
    return (op->code == OP_DIV || op->code == OP_REM) && machine_type(op->type) == TYPE(I64) &&
           !(op->flags & FLAG_UNSIGNED) && facts_of(plan, op->operands[0])->range.low >= 0 &&
           fits_i32(plan, op->operands[0]) && fits_i32(plan, op->operands[1]);
}

static Value build_proved(Builder *builder, const Op *op, Op *request) {
    /* Unsigned division is cheaper, and differs only in giving -1 for a divisor of 0. */
    uint32_t proved = request->flags & ~op->flags;
    if (op->code == OP_DIV && proved == FLAG_UNSIGNED)
        return build_immediate(builder, OP_MAX, 0, build_op(builder, request), 0);
    Value value = request->operand_count == 2 ? build_on_narrow(builder, request) : NULL;
    return value ? value : build_op(builder, request);
}

static Value build_narrow_division(Builder *builder, const Op *op, Op request) {
    Value operands[] = {build_convert(builder, TYPE(I32), 0, request.operands[0]),
                        build_convert(builder, TYPE(I32), 0, request.operands[1])};
    request.type = TYPE(I32);
    request.operands = operands;
    return build_convert(builder, TYPE(I64), 0, build_proved(builder, op, &request));
}

static Value compute_one(Lowering *lowering, const Op *op, Op *request) {
    Builder *builder = lowering->builder;
    if (op->code == OP_OFFSET)
        return build_offset(lowering, op, request->operands[0], request->operands[1]);
    if (op->code == OP_BITCAST)
        return build_bitcast(builder, request->type, request->operands[0]);
    if (divides_narrow(lowering->plan, op))
        return build_narrow_division(builder, op, *request);
    return build_proved(builder, op, request);
}

/* The register bits along which one side of a comparison takes small steps and the other none. */
static uint32_t stepped_bits(const Plan *plan, const Op *op, int side, const Layout *layout) {
    bool is_ordering =
        op->code == OP_LT || op->code == OP_LE || op->code == OP_GT || op->code == OP_GE;
    if (!is_ordering || (op->flags & FLAG_UNSIGNED) ||
        type_element(op->operands[0]->type) != TYPE(I32))
        return 0;
    Facts facts = facts_within_block(*facts_of(plan, op->operands[side]), MOST_STEP_BITS);
    uint32_t bits = facts.linear & ~facts_constant_bits(&facts) & layout_register_mask(layout) &
                    facts_constant_bits(facts_of(plan, op->operands[!side]));
    return __builtin_popcount(bits) >= FEWEST_STEPPED_BITS ? bits : 0;
}

/* `base + step < bound` becomes `step < bound - base`, so that no sum is made. The sums cannot
 * wrap, and a difference that saturates is still on the same side of every step. */
static const Value *compare_steps(Lowering *lowering, const Op *op, const Slice *slice, int side,
                                  uint32_t stepped) {
    Builder *builder = lowering->builder;
    Slice firsts = *slice;
    firsts.layout = layout_without_registers(&slice->layout, stepped);
    const Value *bases = tile_get(lowering, op->operands[side], &firsts);
    const Value *bounds = tile_get(lowering, op->operands[!side], &firsts);
    Value *values = new_values(lowering, layout_registers(&slice->layout));
    for (uint32_t reg = 0; reg < layout_registers(&slice->layout); reg++) {
        uint32_t index = layout_index_of(&slice->layout, reg);
        uint32_t first = layout_register_of(&firsts.layout, index);
        int64_t step = facts_offset(facts_of(lowering->plan, op->operands[side]), index & stepped);
        Value sides[2];
        sides[side] = build_i32(builder, (int32_t)step);
        sides[!side] = build_flagged(builder, OP_SUB, FLAG_SATURATE, bounds[first], bases[first]);
        values[reg] = build_binary(builder, op->code, sides[0], sides[1]);
    }
    return values;
}

/* Whether the first two registers have the same operands, as after a broadcast. */
static bool are_repeats(const Op *op, const Value *const *sources) {
    for (uint32_t index = 0; index < op->operand_count; index++) {
        if (sources[index][0] != sources[index][1])
            return false;
    }
    return true;
}

static void compute_float_pairs(Lowering *lowering, const Op *op, const Value *const *sources,
                                uint32_t count, Value *values) {
    for (uint32_t reg = 0; reg < count; reg += 2) {
        const Value *operands[MOST_OPERANDS];
        for (uint32_t index = 0; index < op->operand_count; index++)
            operands[index] = sources[index] + reg;
        float_pair_compute(lowering, op, operands, values + reg);
    }
}

static const Value *compute_each(Lowering *lowering, const Op *op, const Slice *slice) {
    for (int side = 0; side < 2; side++) {
        uint32_t stepped = stepped_bits(lowering->plan, op, side, &slice->layout);
        if (stepped)
            return compare_steps(lowering, op, slice, side, stepped);
    }
    const Value *sources[MOST_OPERANDS];
    for (uint32_t index = 0; index < op->operand_count; index++)
        sources[index] = tile_get(lowering, op->operands[index], slice);
    Value operands[MOST_OPERANDS] = {0};
    Op request = *op;
    request.type = machine_type(op->type);
    request.operands = operands;
    request.flags |= proved_flags(lowering->plan, op);
    if (op->code == OP_DIV && (request.flags & FLAG_UNSIGNED) && op->rounding == ROUNDING_DOWN)
        request.rounding = ROUNDING_DEFAULT;

    uint32_t count = layout_registers(&slice->layout);
    Value *values = new_values(lowering, count);
    if (count > 1 && works_on_pairs(op)) {
        for (uint32_t reg = 0; reg < count; reg += 2)
            compute_pair(lowering->builder, request, sources, reg, values);
        return values;
    }
    if (float_pairs_suit(lowering->plan, op, count) && !are_repeats(op, sources)) {
        compute_float_pairs(lowering, op, sources, count, values);
        return values;
    }
    for (uint32_t reg = 0; reg < count; reg++) {
        bool is_repeat = true;
        for (uint32_t index = 0; index < op->operand_count; index++) {
            is_repeat &= operands[index] == sources[index][reg];
            operands[index] = sources[index][reg];
        }
        values[reg] = is_repeat ? values[reg - 1] : compute_one(lowering, op, &request);
    }
    return values;
}

/* With `iota < 3000` in a tile of 4096, only one register's answer depends on the thread. The
 * accesses that the others mask off are then dropped, with all the work that feeds them. */
static const Value *settle_comparisons(Lowering *lowering, const Op *op, const Slice *slice,
                                       const Value *computed) {
    Type type = op->operands[0]->type;
    uint32_t bits = layout_register_mask(&slice->layout) & ~slice_dynamic_bits(slice);
    Value *values = new_values(lowering, layout_registers(&slice->layout));
    for (uint32_t reg = 0; reg < layout_registers(&slice->layout); reg++) {
        uint32_t index = slice_constant(slice, reg);
        Range left = range_of_part(facts_of(lowering->plan, op->operands[0]), type, bits, index);
        Range right = range_of_part(facts_of(lowering->plan, op->operands[1]), type, bits, index);
        Range answer = range_of_comparison(op, left, right);
        values[reg] =
            answer.low == answer.high ? build_bool(lowering->builder, answer.low) : computed[reg];
    }
    return values;
}

const Value *compute_elementwise(Lowering *lowering, const Op *op, const Slice *slice) {
    const Value *values = compute_each(lowering, op, slice);
    Type type = op->operands[0]->type;
    if (op_has(op, TRAIT_COMPARISON) && type_is_integer(type) && type->scalar != SCALAR_BOOL)
        return settle_comparisons(lowering, op, slice, values);
    return values;
}
