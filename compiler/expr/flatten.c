/* Joins stored axes that every access walks as one, so that a dense N x 3 array is tiled as a
 * vector of 3 N. The outer axis is left with an extent of 1. */
#include "compiler/expr/plan.h"

static Value stride_along(const MemoryAccess *access, unsigned axis) {
    AxisSet earlier = access->node->position->axes & (axis_bit(axis) - 1);
    return access->touched.strides[__builtin_popcountll(earlier)];
}

static bool walks_as_one(Builder *builder, const Node *node, unsigned outer, unsigned inner) {
    AxisSet pair = axis_bit(outer) | axis_bit(inner);
    AxisSet mentioned = node->position->axes & pair;
    if (node->op->code == OP_FOLD && pair & axis_bit(node->folded_axis))
        return false;
    if (!mentioned)
        return true;
    if (mentioned != pair || node->op->code == OP_RANGE)
        return false;
    if (!node->access)
        return true;
    if (!node->access->is_affine)
        return false;
    Value row = build_binary(builder, OP_MUL, node->stage->axes[inner].extent,
                             stride_along(node->access, inner));
    return same_size(stride_along(node->access, outer), row);
}

static bool all_walk_as_one(Builder *builder, const NodeList *nodes, unsigned outer,
                            unsigned inner) {
    for (uint32_t index = 0; index < nodes->count; index++) {
        if (!walks_as_one(builder, nodes->items[index], outer, inner))
            return false;
    }
    return true;
}

/* Hazards are checked along the parallel axes, so joining any other needs there to be none. */
static bool can_join(Lowering *lowering, const Stage *stage, unsigned outer, unsigned inner) {
    AxisSet pair = axis_bit(outer) | axis_bit(inner);
    const Axis *axes = stage->axes;
    if (outer == inner || size_is(axes[outer].extent, 1) || size_is(axes[inner].extent, 1) ||
        (axes[outer].is_whole && axes[inner].is_whole) ||
        (stage->parallel & pair && serial_axes(stage) & pair))
        return false;
    return all_walk_as_one(lowering->builder, &stage->stores, outer, inner) &&
           all_walk_as_one(lowering->builder, &stage->nodes, outer, inner) &&
           ((stage->parallel & pair) == pair || !stage->may_overlap);
}

static void join_axes(Builder *builder, Stage *stage, unsigned outer, unsigned inner) {
    /* Two negative extents are empty too. */
    Value rows = build_immediate(builder, OP_MAX, 0, stage->axes[outer].extent, 0);
    stage->axes[inner] =
        (Axis){.extent = build_binary(builder, OP_MUL, rows, stage->axes[inner].extent)};
    stage->axes[outer] = (Axis){.extent = build_i64(builder, 1), .tile = 1, .is_whole = true};
    if (stage->parallel & axis_bit(outer))
        stage->parallel = (stage->parallel & ~axis_bit(outer)) | axis_bit(inner);
}

bool stage_flatten(Lowering *lowering, Stage *stage) {
    bool has_joined = false;
    for (unsigned outer = 0; outer < stage->rank; outer++) {
        for (unsigned inner = 0; inner < stage->rank; inner++) {
            if (!can_join(lowering, stage, outer, inner))
                continue;
            join_axes(lowering->builder, stage, outer, inner);
            has_joined = true;
        }
    }
    return has_joined;
}
