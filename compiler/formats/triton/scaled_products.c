/* Products of microscaled factors. Where the target has instructions for them, the scales stay
 * operands of the product. Otherwise, as in Triton before Blackwell, each factor is widened to 16
 * bits and multiplied by its scales there, and an ordinary product follows. */
#include "compiler/evaluate/evaluate.h"
#include "compiler/formats/triton/translate.h"

static const Choice formats[] = {{"e4m3", 0, SCALAR_F8E4M3}, {"e5m2", 1, SCALAR_F8E5M2},
                                 {"e2m1", 4, SCALAR_F4E2M1}, {"bf16", 5, SCALAR_BF16},
                                 {"fp16", 6, SCALAR_F16},    {0}};

static Value convert_to(const Translator *translator, Value tile, Type element) {
    Type type = type_with_element(translator->job, tile->type, element);
    return build_convert(translator->builder, type, 0, tile);
}

/* The type with a new axis of this extent just after `axis`. */
static Type with_axis_after(Job *job, Type type, unsigned axis, int64_t extent) {
    int64_t shape[4];
    for (unsigned old = 0; old < type->rank; old++)
        shape[old + (old > axis)] = type->shape[old];
    shape[axis + 1] = extent;
    return type_tile(job, type_element(type), type->rank + 1u, shape);
}

static Value swap_last_axes(const Translator *translator, Value tile) {
    unsigned rank = tile->type->rank;
    Integers *order = integers_create(translator->job, rank, NULL);
    int64_t shape[4];
    for (unsigned axis = 0; axis < rank; axis++) {
        order->items[axis] = axis + 2 < rank ? axis : 2 * rank - 3 - axis;
        shape[axis] = tile->type->shape[order->items[axis]];
    }
    Op request = {.code = OP_PERMUTE, .integers = order};
    request.type = type_tile(translator->job, type_element(tile->type), rank, shape);
    return ttir_build(translator, request, &tile, 1);
}

/* A byte holds two elements that are neighbours along the axis, the first in its low half. */
static Value unpack(const Translator *translator, Value bytes, unsigned axis, Type element) {
    Job *job = translator->job;
    Type type = bytes->type;
    int64_t count = (int64_t)type_element_count(type);
    Value line = ttir_reshape(translator, bytes, type_tile(job, TYPE(I8), 1, &count));
    Op request = {.code = OP_REPACK};
    request.type = type_tile(job, TYPE(F4E2M1), 1, (int64_t[]){2 * count});
    line = convert_to(translator, ttir_build(translator, request, &line, 1), element);

    type = type_with_element(job, type, element);
    Value pairs = ttir_reshape(translator, line, with_axis_after(job, type, type->rank - 1u, 2));
    if (axis + 1 < type->rank)
        pairs = swap_last_axes(translator, pairs);
    int64_t shape[3];
    for (unsigned each = 0; each < type->rank; each++)
        shape[each] = type->shape[each] << (each == axis);
    return ttir_reshape(translator, pairs, type_tile(job, element, type->rank, shape));
}

/* Both factors' scales come with K as their last axis, and leave with the factor's axes. Bytes are
 * exponents. With an `element`, they are converted to it. */
static Value align_scales(const Translator *translator, Type type, Value scales, unsigned k_axis,
                          Type element) {
    Job *job = translator->job;
    if (scales->type->scalar == SCALAR_I8)
        scales = build_bitcast(translator->builder,
                               type_with_element(job, scales->type, TYPE(F8E8M0)), scales);
    if (type_bits(scales->type) != 8 || scales->type->rank != type->rank)
        ttir_unsupported(translator, "scales must be of 8 bits, and of the factors' rank");
    if (element)
        scales = convert_to(translator, scales, element);
    if (k_axis + 1 < type->rank)
        scales = swap_last_axes(translator, scales);
    for (unsigned axis = 0; axis < type->rank; axis++) {
        int64_t extent = scales->type->shape[axis];
        if (axis == k_axis ? extent > type->shape[axis] : extent != type->shape[axis])
            ttir_invalid(translator, "the scales' shape does not fit their factor's");
    }
    return scales;
}

static Value apply_scales(const Translator *translator, Value factor, Value scales,
                          unsigned k_axis) {
    Job *job = translator->job;
    Type type = factor->type;
    scales = align_scales(translator, type, scales, k_axis, type_element(type));
    int64_t run = type->shape[k_axis] / scales->type->shape[k_axis];
    Type runs = with_axis_after(job, scales->type, k_axis, run);
    scales = ttir_reshape(translator, scales, with_axis_after(job, scales->type, k_axis, 1));
    scales = ttir_reshape(translator, ttir_broadcast(translator, scales, runs), type);
    return build_binary(translator->builder, OP_MUL, factor, scales);
}

static Value decode(const Translator *translator, const TtirOp *op, Value factor, unsigned side,
                    Scalar format, Type element) {
    Type type = factor->type;
    if (type->rank < 2 || type->rank > 3)
        ttir_invalid(translator, "a factor must be of rank 2 or 3");
    if (type->scalar != (format == SCALAR_F4E2M1 ? SCALAR_I8 : format))
        ttir_invalid(translator, "%s is not of its factor's format",
                     type_name(translator->job, type));
    if (format != SCALAR_F4E2M1)
        return convert_to(translator, factor, element);
    bool is_along_k = ttir_integer_or(translator, op, side ? "rhs_k_pack" : "lhs_k_pack", true);
    bool is_along_last = is_along_k == (side == 0);
    if (is_along_last || element != TYPE(F4E2M1))
        return unpack(translator, factor, type->rank - (is_along_last ? 1u : 2u), element);
    /* Unpacked along its last axis, a factor can still be cut into strips along the other. */
    factor = unpack(translator, swap_last_axes(translator, factor), type->rank - 1u, element);
    return swap_last_axes(translator, factor);
}

static bool can_keep_scales(const Translator *translator, const Value *operands,
                            const Scalar *given) {
    const Op *left = operands[3] ? operands[3] : operands[4];
    const Op *right = operands[4] ? operands[4] : operands[3];
    if (!job_has(translator->job, FEATURE_SCALED_MMA) || !left ||
        operands[2]->type->scalar != SCALAR_F32 || !left->type->rank ||
        left->type->rank != right->type->rank)
        return false;
    unsigned last = left->type->rank - 1u;
    bool are_alike = left->type->scalar == right->type->scalar &&
                     left->type->shape[last] == right->type->shape[last];
    bool is_known = left->type->scalar == SCALAR_I8 || left->type->scalar == SCALAR_F8E4M3;
    return are_alike && is_known && scalar_infos[given[0]].bits <= 8 &&
           scalar_infos[given[1]].bits <= 8;
}

/* Scales of 1 for a factor that has none, for runs as long as the other factor's. */
static Value unit_scales(const Translator *translator, Type factor, unsigned k_axis, Type others) {
    int64_t shape[3];
    for (unsigned axis = 0; axis < factor->rank; axis++)
        shape[axis] = axis == k_axis ? others->shape[others->rank - 1] : factor->shape[axis];
    Type element = others->scalar == SCALAR_I8 ? TYPE(F8E8M0) : TYPE(F8E4M3);
    return build_constant(translator->builder,
                          type_tile(translator->job, element, factor->rank, shape),
                          float_from_double(element, 1, ROUNDING_DEFAULT));
}

static Value keep_scales(Translator *translator, const TtirOp *op, const Value *operands,
                         const Scalar *given) {
    Value kept[5] = {[2] = operands[2]};
    for (unsigned side = 0; side < 2; side++) {
        kept[side] =
            decode(translator, op, operands[side], side, given[side], &scalar_types[given[side]]);
        Type type = kept[side]->type;
        unsigned k_axis = type->rank - 1u - side;
        kept[3 + side] = operands[3 + side]
                             ? align_scales(translator, type, operands[3 + side], k_axis, NULL)
                             : unit_scales(translator, type, k_axis, operands[4 - side]->type);
    }
    Op request = {.code = OP_MMA, .type = operands[2]->type};
    return ttir_build(translator, request, kept, COUNT_OF(kept));
}

static Value translate_scaled(Translator *translator, const TtirOp *op, const Value *operands) {
    Scalar given[] = {ttir_choice(translator, op, "a_elem_type", formats, NULL)->meaning,
                      ttir_choice(translator, op, "b_elem_type", formats, NULL)->meaning};
    if (can_keep_scales(translator, operands, given))
        return keep_scales(translator, op, operands, given);
    Type element = given[0] == SCALAR_F16 || given[1] == SCALAR_F16 ? TYPE(F16) : TYPE(BF16);
    Value factors[5] = {[2] = operands[2]};
    for (unsigned side = 0; side < 2; side++) {
        Value factor = decode(translator, op, operands[side], side, given[side], element);
        if (operands[3 + side])
            factor = apply_scales(translator, factor, operands[3 + side],
                                  factor->type->rank - 1u - side);
        factors[side] = factor;
    }
    Op request = {.code = OP_MMA, .type = operands[2]->type};
    return ttir_build(translator, request, factors, COUNT_OF(factors));
}

/* clang-format off */
const OpRow ttir_scaled_product_rows[] = {
    {"tt.dot_scaled", "%0 < scale %3 > , %1 < scale %4 > , %2 lhs = $a_elem_type rhs = $b_elem_type {} : INS * INS -> OUT", "tttt?t?", "a_elem_type b_elem_type fastMath lhs_k_pack rhs_k_pack operandSegmentSizes", translate_scaled},
    {0},
};
/* clang-format on */
