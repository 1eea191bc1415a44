/* Says how cutting an op along one axis cuts its operands and its result. */
#include "compiler/tile/fit/strips.h"

static int rank_of(Type type) {
    return type->kind == KIND_TILE ? type->rank : 0;
}

static bool is_combining(const Op *op) {
    return op->code == OP_REDUCE || op->code == OP_SCAN;
}

int op_axis_count(const Op *op) {
    if (op_accesses_memory(op))
        return rank_of(access_type(op));
    if (is_combining(op))
        return rank_of(op->operands[0]->type);
    if (op_maps(op))
        return rank_of(op->results[0]->type);
    return op_is_pure(op) ? rank_of(op->type) + (op->code == OP_MMA) : 0;
}

/* A strip is a range of an axis's highest bits, so the source needs an axis that ends there too. */
static int reshaped_axis(const Op *op, int axis) {
    Type source = op->operands[0]->type;
    Field field = tile_field(op->type, axis);
    for (int other = 0; field.count && other < rank_of(source); other++) {
        Field found = tile_field(source, other);
        if (found.count && found.first + found.count == field.first + field.count)
            return other;
    }
    return NO_CUT;
}

static int product_operand_axis(const Op *op, int axis, uint32_t operand) {
    int rows = op->type->rank - 2;
    int columns = rows + 1;
    int shared = rows + 2;
    if (operand > 2 && axis == shared)
        return NO_CUT;
    if (operand == 0 || operand == 3)
        return axis == shared ? columns : axis == columns ? WHOLE : axis;
    if (operand == 1 || operand == 4)
        return axis == shared ? rows : axis == rows ? WHOLE : axis;
    return axis == shared ? WHOLE : axis;
}

static int view_operand_axis(const Op *op, int axis, uint32_t operand) {
    const Op *view = op->operands[0];
    uint32_t first_index = (uint32_t)(access_indices(op) - op->operands);
    if (operand < first_index)
        return axis;
    bool is_gathered = view->code == OP_GATHER_VIEW && view->immediate == (uint64_t)axis;
    return is_gathered && operand == first_index + axis ? 0 : WHOLE;
}

int operand_axis(const Op *op, int axis, uint32_t operand) {
    const Op *source = op->operands[operand];
    if (!source || source->type->kind != KIND_TILE)
        return WHOLE;
    if (op_accesses_view(op))
        return view_operand_axis(op, axis, operand);
    switch (op->code) {
    case OP_MMA:
        return product_operand_axis(op, axis, operand);
    case OP_RESHAPE:
        return reshaped_axis(op, axis);
    case OP_PERMUTE:
        return (int)op->integers->items[axis];
    case OP_BROADCAST:
        return source->type->shape[axis] == 1 ? WHOLE : axis;
    case OP_GATHER:
        return operand == 0 && axis == (int)op->immediate ? WHOLE : axis;
    case OP_MAP:
    case OP_ASSEMBLY:
        /* A strip might end inside a pack. */
        return tile_field(source->type, axis).first < log2_exact(op_pack(op)) ? NO_CUT : axis;
    case OP_HISTOGRAM:
        return NO_CUT;
    case OP_CAT:
    case OP_EXTRACT:
    case OP_INSERT:
        return source->type->shape[axis] == op->type->shape[axis] ? axis : NO_CUT;
    default:
        return axis;
    }
}

int result_axis(const Op *op, int axis) {
    if (op->code == OP_REDUCE) {
        int folded = (int)op->immediate;
        return axis == folded ? WHOLE : axis - (axis > folded);
    }
    if (op->code == OP_SCAN || op_maps(op))
        return axis;
    return axis < rank_of(op->type) ? axis : WHOLE;
}

int axis_for_result(const Op *op, int axis) {
    for (int own = 0; own < op_axis_count(op); own++) {
        if (result_axis(op, own) == axis)
            return own;
    }
    return NO_CUT;
}

bool op_crosses_strips(const Op *op, int axis) {
    if (op->code == OP_MMA)
        return axis == op->type->rank;
    return is_combining(op) && axis == (int)op->immediate;
}

Value flow_target(const Op *op, uint32_t operand) {
    switch (op->code) {
    case OP_FOR:
        return operand < 3 ? NULL : op->regions->arguments[operand - 2];
    case OP_LOOP:
        return op->regions->arguments[operand];
    case OP_YIELD:
        return op->parent->owner->code == OP_IF ? op->parent->owner->results[operand] : NULL;
    case OP_BREAK:
        return region_innermost_loop(op->parent)->results[operand];
    case OP_CONTINUE: {
        const Op *loop = region_innermost_loop(op->parent);
        return loop->regions->arguments[operand + (loop->code == OP_FOR)];
    }
    default:
        return NULL;
    }
}
