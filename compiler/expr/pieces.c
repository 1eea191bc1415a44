/* Tiles that span only the axes along which they vary. */
#include "compiler/expr/plan.h"

/* With one dimension for each of `axes`, of extent 1 for those not in `present`. */
static Type shaped_type(const Lowering *lowering, const Stage *stage, Type element, AxisSet axes,
                        AxisSet present) {
    int64_t shape[LIMIT_RANK];
    unsigned rank = 0;
    FOR_EACH_AXIS(axis, axes) {
        shape[rank++] = present & axis_bit(axis) ? stage->axes[axis].tile : 1;
    }
    return type_tile(lowering->job, type_element(element), rank, shape);
}

Type piece_type(const Lowering *lowering, const Stage *stage, Type element, AxisSet axes) {
    return shaped_type(lowering, stage, element, axes, axes);
}

static Value retyped(Builder *builder, Opcode code, Type type, Value value) {
    if (value->type == type)
        return value;
    return build_op(builder,
                    &(Op){.code = code, .type = type, .operands = &value, .operand_count = 1});
}

Value piece_spread(const Lowering *lowering, const Stage *stage, Piece piece, AxisSet axes) {
    if (piece.axes == axes)
        return piece.value;
    Value value = piece.value;
    Type type = piece_type(lowering, stage, value->type, axes);
    if (value_is_constant(value))
        return build_constant(lowering->builder, type, value->immediate);
    if (piece.axes)
        value = retyped(lowering->builder, OP_RESHAPE,
                        shaped_type(lowering, stage, type, axes, piece.axes), value);
    return retyped(lowering->builder, OP_BROADCAST, type, value);
}

Piece piece_combine(const Lowering *lowering, const Stage *stage, Opcode code, Piece left,
                    Piece right) {
    AxisSet axes = left.axes | right.axes;
    Value first = piece_spread(lowering, stage, left, axes);
    Value second = piece_spread(lowering, stage, right, axes);
    return (Piece){build_binary(lowering->builder, code, first, second), axes};
}

Piece piece_of_places(const Lowering *lowering, const Stage *stage, AxisSet axis) {
    Type type = piece_type(lowering, stage, TYPE(I32), axis);
    return (Piece){build_nullary(lowering->builder, OP_IOTA, type, 0), axis};
}

static Value tile_start(Builder *builder, const Axis *axis) {
    Value step = build_convert(builder, TYPE(I64), 0, axis->step);
    return build_immediate(builder, OP_MUL, 0, step, axis->tile);
}

Value axis_remaining(Builder *builder, const Axis *axis) {
    return build_binary(builder, OP_SUB, axis->extent, tile_start(builder, axis));
}

Value axis_tile_count(Builder *builder, const Axis *axis) {
    Value padded = build_immediate(builder, OP_ADD, 0, axis->extent, axis->tile - 1);
    return build_immediate(builder, OP_SHR, 0, padded, __builtin_ctzll((uint64_t)axis->tile));
}

Value stage_tile_count(Builder *builder, const Stage *stage, AxisSet axes) {
    Value total = build_i64(builder, 1);
    FOR_EACH_AXIS(axis, axes) {
        Value count = axis_tile_count(builder, &stage->axes[axis]);
        count = build_immediate(builder, OP_MAX, 0, count, 0);
        total = build_binary(builder, OP_MUL, total, count);
    }
    return total;
}

Piece piece_of_index(const Lowering *lowering, const Stage *stage, const Index *index) {
    Builder *builder = lowering->builder;
    if (index->kind == INDEX_AXIS) {
        Piece places = piece_of_places(lowering, stage, index->axes);
        Type wide = piece_type(lowering, stage, TYPE(I64), index->axes);
        places.value = build_convert(builder, wide, 0, places.value);
        Piece start = {tile_start(builder, &stage->axes[__builtin_ctzll(index->axes)]), 0};
        return piece_combine(lowering, stage, OP_ADD, places, start);
    }
    static const Opcode codes[] = {[INDEX_SHIFTED] = OP_ADD,
                                   [INDEX_JOINED] = OP_MUL,
                                   [INDEX_QUOTIENT] = OP_DIV,
                                   [INDEX_REMAINDER] = OP_REM};
    Piece first = piece_of_index(lowering, stage, index->first);
    first = piece_combine(lowering, stage, codes[index->kind], first, (Piece){index->size, 0});
    if (index->kind != INDEX_JOINED)
        return first;
    return piece_combine(lowering, stage, OP_ADD, first,
                         piece_of_index(lowering, stage, index->second));
}

/* As an i32 that is right up to a tile's length. A small extent gives the very sum that masks a
 * view's accesses, so that they share their comparisons. */
static Value small_remaining(Builder *builder, const Axis *axis) {
    Value extent = small_size(builder, axis->extent);
    if (extent) {
        Value start = build_immediate(builder, OP_MUL, 0, axis->step, axis->tile);
        return build_binary(builder, OP_SUB, extent, start);
    }
    Value left = build_immediate(builder, OP_MIN, 0, axis_remaining(builder, axis), axis->tile);
    return build_convert(builder, TYPE(I32), 0, left);
}

Piece piece_inside(const Lowering *lowering, const Stage *stage, AxisSet axes) {
    Builder *builder = lowering->builder;
    Piece inside = {build_bool(builder, true), 0};
    FOR_EACH_AXIS(number, axes) {
        const Axis *axis = &stage->axes[number];
        if (axis_has_full_tiles(axis))
            continue;
        Piece count = {small_remaining(builder, axis), 0};
        Piece places = piece_of_places(lowering, stage, axis_bit(number));
        places = piece_combine(lowering, stage, OP_LT, places, count);
        inside = piece_combine(lowering, stage, OP_AND, inside, places);
    }
    return inside;
}
