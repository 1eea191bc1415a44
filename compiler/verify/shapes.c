/* Rules for the ops that rearrange, fold and multiply tiles. */
#include <inttypes.h>

#include "compiler/verify/checks.h"

static void expect_result_of_element(const Verifier *verifier) {
    Type source = operand_type(verifier, 0);
    Type result = verifier->op->type;
    expect_elements(verifier, 0);
    if (!type_holds_elements(result) || type_element(result) != type_element(source))
        refuse_result(verifier, job_format(verifier->job, "made of %s like the operand",
                                           name_of(verifier, type_element(source))));
}

static _Noreturn void refuse_shapes(const Verifier *verifier, Type from, Type to,
                                    const char *rule) {
    refuse(verifier, "%s does not fit %s: %s", name_of(verifier, from), name_of(verifier, to),
           rule);
}

static void verify_iota(const Verifier *verifier) {
    Type type = verifier->op->type;
    if (type->kind != KIND_TILE || type->rank != 1 || !type_is_integer(type))
        refuse_result(verifier, "a tile of integers of rank 1");
    if ((uint64_t)type->shape[0] - 1 > bits_mask(type_bits(type)))
        refuse(verifier, "%s cannot count that far: use a wider type", name_of(verifier, type));
}

static void verify_reshape(const Verifier *verifier) {
    Type source = operand_type(verifier, 0);
    expect_result_of_element(verifier);
    if (type_element_count(source) != type_element_count(verifier->op->type))
        refuse_shapes(verifier, source, verifier->op->type, "the number of elements must stay");
}

static void verify_broadcast(const Verifier *verifier) {
    Type source = operand_type(verifier, 0);
    Type result = verifier->op->type;
    expect_result_of_element(verifier);
    if (source->rank && source->rank != result->rank)
        refuse_shapes(verifier, source, result, "`reshape` it to the same rank first");
    for (unsigned axis = 0; axis < source->rank; axis++) {
        if (source->shape[axis] != 1 && source->shape[axis] != result->shape[axis])
            refuse_shapes(verifier, source, result, "only axes of extent 1 can grow");
    }
}

/* Extents are powers of two, so a smaller one divides a larger. */
static void verify_slice(const Verifier *verifier, Type slice, Type whole, uint32_t first_index) {
    const Op *op = verifier->op;
    bool fits = slice->rank == whole->rank && type_element(slice) == type_element(whole);
    for (unsigned axis = 0; fits && axis < slice->rank; axis++)
        fits = slice->shape[axis] <= whole->shape[axis];
    if (!fits)
        refuse_shapes(verifier, slice, whole,
                      "a slice has the same element and rank, and is no larger");
    if (op->operand_count - first_index != whole->rank)
        refuse(verifier, "%u indices are needed, one for each axis, not %u", whole->rank,
               op->operand_count - first_index);
    expect_indices(verifier, first_index, op->operand_count);
}

static bool is_packable(Type type) {
    return type->kind == KIND_TILE && type->rank == 1 && !type_is_pointer(type);
}

static void verify_repack(const Verifier *verifier) {
    Type source = operand_type(verifier, 0);
    Type result = verifier->op->type;
    if (!is_packable(source))
        refuse_operand(verifier, 0, "a tile of numbers of rank 1 (use `reshape`)");
    if (!is_packable(result))
        refuse_result(verifier, "a tile of numbers of rank 1");
    if (source->shape[0] * type_bits(source) != result->shape[0] * type_bits(result))
        refuse_shapes(verifier, source, result, "the number of bits must stay");
    if (type_bits(source) == type_bits(result))
        refuse(verifier, "the elements are equally wide: use `bitcast`");
}

static void verify_fold(const Verifier *verifier) {
    const Op *op = verifier->op;
    const Region *region = op->regions;
    uint32_t count = op_combined_count(op);
    bool has_identities = op->operand_count > count;
    if (!count || (has_identities && op->operand_count != 2 * count))
        refuse(verifier, "give one or more tiles, and then an identity for each or for none");
    if (op->result_count != count || region->argument_count != 2 * count)
        refuse(verifier, "each tile needs one result and two region arguments");
    for (uint32_t i = 0; i < count; i++) {
        Type tile = operand_type(verifier, i);
        expect_axis(verifier, tile->rank);
        if (!types_have_one_shape(tile, operand_type(verifier, 0)))
            refuse_operand(verifier, i, "of the first tile's shape");
        if (has_identities)
            expect_type(verifier, count + i, type_element(tile));
        if (has_identities && !value_is_constant(op->operands[count + i]))
            refuse(verifier, "each identity must be a constant");
        if (region->arguments[2 * (size_t)i]->type != type_element(tile) ||
            region->arguments[2 * (size_t)i + 1]->type != type_element(tile))
            refuse(verifier, "the region must take two of %s",
                   name_of(verifier, type_element(tile)));
        Type folded = infer_folded_type(verifier->job, op, i);
        if (op->results[i]->type != folded)
            refuse(verifier, "result %u must be %s, not %s", i + 1, name_of(verifier, folded),
                   name_of(verifier, op->results[i]->type));
    }
}

static void expect_index_tile(const Verifier *verifier, uint32_t slot) {
    Type type = operand_type(verifier, slot);
    if (type->kind != KIND_TILE || !type_is_index(type))
        refuse_operand(verifier, slot, "a tile of integers of 8 bits or more");
}

static void verify_gather(const Verifier *verifier) {
    Type source = operand_type(verifier, 0);
    Type indices = operand_type(verifier, 1);
    expect_kind(verifier, 0, KIND_TILE);
    expect_axis(verifier, source->rank);
    expect_index_tile(verifier, 1);
    if (type_bits(source) == 4)
        refuse_operand(verifier, 0, "a tile of bools, or of 8 bits or more (use `convert`)");
    bool fits = source->rank == indices->rank;
    for (unsigned axis = 0; fits && axis < source->rank; axis++)
        fits = axis == verifier->op->immediate || source->shape[axis] == indices->shape[axis];
    if (!fits)
        refuse_shapes(verifier, indices, source, "they may differ only along the axis");
}

static void verify_histogram(const Verifier *verifier) {
    Type result = verifier->op->type;
    expect_index_tile(verifier, 0);
    expect_type(verifier, 1,
                type_with_element(verifier->job, operand_type(verifier, 0), TYPE(BOOL)));
    if (result->kind != KIND_TILE || result->rank != 1 || !type_is_integer(result) ||
        type_bits(result) != 32)
        refuse_result(verifier, "a tile of i32 or u32 of rank 1");
}

/* A bit for each accumulator type; 0 for what `mma` cannot multiply. */
static uint32_t mma_accumulators(Type factor, bool is_scaled) {
    switch (factor->scalar) {
    case SCALAR_F8E4M3:
    case SCALAR_F8E5M2:
    case SCALAR_F4E2M1:
        return BIT(SCALAR_F32) | (is_scaled ? 0 : BIT(SCALAR_F16));
    case SCALAR_F16:
        return is_scaled ? 0 : BIT(SCALAR_F32) | BIT(SCALAR_F16);
    case SCALAR_BF16:
    case SCALAR_TF32:
    case SCALAR_F32:
        return is_scaled ? 0 : BIT(SCALAR_F32);
    case SCALAR_F64:
        return is_scaled ? 0 : BIT(SCALAR_F64);
    case SCALAR_I8:
    case SCALAR_U8:
        return is_scaled ? 0 : BIT(SCALAR_I32);
    default:
        return 0;
    }
}

/* The operand must be the accumulator's batch of matrices of this size. */
static void expect_matrices(const Verifier *verifier, uint32_t slot, Type element, int64_t rows,
                            int64_t columns) {
    Type sum = operand_type(verifier, 2);
    int64_t shape[3] = {sum->shape[0], rows, columns};
    expect_type(verifier, slot,
                type_tile(verifier->job, element, sum->rank, shape + 3 - sum->rank));
}

static void verify_scales(const Verifier *verifier, int64_t rows, int64_t k, int64_t columns) {
    if (!verifier->op->operands[3] || !verifier->op->operands[4])
        refuse(verifier, "give both scales, or neither");
    expect_kind(verifier, 3, KIND_TILE);
    Type scale = operand_type(verifier, 3);
    int64_t runs = scale->shape[scale->rank - 1];
    if (scale->scalar != SCALAR_F8E8M0 && scale->scalar != SCALAR_F8E4M3 &&
        scale->scalar != SCALAR_F8E5M3)
        refuse_operand(verifier, 3, "a tile of f8e8m0, f8e4m3 or f8e5m3");
    if (runs > k)
        refuse(verifier, "%" PRId64 " scales are too many for a shared axis of %" PRId64, runs, k);
    expect_matrices(verifier, 3, type_element(scale), rows, runs);
    expect_matrices(verifier, 4, type_element(scale), runs, columns);
}

static void verify_mma(const Verifier *verifier) {
    const Op *op = verifier->op;
    for (uint32_t slot = 0; slot < 3; slot++) {
        Type type = operand_type(verifier, slot);
        if (type->kind != KIND_TILE || type->rank < 2 || type->rank > 3)
            refuse_operand(verifier, slot, "a tile of rank 2, or 3 for a batch");
    }
    Type left = type_element(operand_type(verifier, 0));
    Type right = type_element(operand_type(verifier, 1));
    Type sum = operand_type(verifier, 2);
    bool is_scaled = op->operands[3] || op->operands[4];
    if (!(mma_accumulators(left, is_scaled) & BIT(sum->scalar)))
        refuse(verifier,
               "%s%s cannot be summed in %s: use i8 with i32, f64 with f64, or another "
               "float with f32",
               is_scaled ? "scaled " : "", name_of(verifier, left),
               name_of(verifier, type_element(sum)));
    if (!type_is_float(left) && op->flags & FLAG_FAST)
        refuse(verifier, "`fast` is for floats: remove it");
    if (type_is_float(left) && op->flags & ~(uint32_t)FLAG_FAST)
        refuse(verifier, "`unsigned` and `saturate` are for integers: remove them");
    bool may_differ = is_scaled && mma_accumulators(right, true);
    if (!may_differ && type_signless(verifier->job, right) != type_signless(verifier->job, left))
        right = left;
    int64_t rows = sum->shape[sum->rank - 2];
    int64_t columns = sum->shape[sum->rank - 1];
    int64_t k = operand_type(verifier, 0)->shape[operand_type(verifier, 0)->rank - 1];
    expect_matrices(verifier, 0, left, rows, k);
    expect_matrices(verifier, 1, right, k, columns);
    if (is_scaled)
        verify_scales(verifier, rows, k, columns);
}

bool verify_shape_op(Verifier *verifier) {
    switch (verifier->op->code) {
    case OP_IOTA:
        verify_iota(verifier);
        return true;
    case OP_RESHAPE:
        verify_reshape(verifier);
        return true;
    case OP_BROADCAST:
        verify_broadcast(verifier);
        return true;
    case OP_PERMUTE:
        expect_elements(verifier, 0);
        expect_permutation(verifier, operand_type(verifier, 0)->rank);
        return true;
    case OP_CAT:
        expect_kind(verifier, 0, KIND_TILE);
        expect_type(verifier, 1, operand_type(verifier, 0));
        expect_axis(verifier, operand_type(verifier, 0)->rank);
        return true;
    case OP_EXTRACT:
        expect_result_of_element(verifier);
        verify_slice(verifier, verifier->op->type, operand_type(verifier, 0), 1);
        return true;
    case OP_INSERT:
        expect_elements(verifier, 0);
        expect_elements(verifier, 1);
        verify_slice(verifier, operand_type(verifier, 0), operand_type(verifier, 1), 2);
        return true;
    case OP_REPACK:
        verify_repack(verifier);
        return true;
    case OP_REDUCE:
    case OP_SCAN:
        verify_fold(verifier);
        return true;
    case OP_GATHER:
        verify_gather(verifier);
        return true;
    case OP_HISTOGRAM:
        verify_histogram(verifier);
        return true;
    case OP_FOLD:
        expect_combinable(verifier, type_element(verifier->op->type), BIT(COMBINE_EXCHANGE) - 1);
        return true;
    case OP_MMA:
        verify_mma(verifier);
        return true;
    default:
        return false;
    }
}
