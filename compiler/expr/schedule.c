/* Chooses a stage's tile sizes and loops. */
#include "compiler/expr/plan.h"

/* Enough for a few 16-byte accesses in each of 128 threads. */
#define TILE_ELEMENTS 1024
#define NARROW_TILE_ELEMENTS 2048
/* A stage of this many nodes is bound by arithmetic, so it gets one element for each thread, which
 * keeps its code short. */
#define HEAVY_NODES 2048
#define HEAVY_WARPS 4
/* A fold this short may be repeated by every block that needs it. */
#define SHORT_FOLD 4096
/* A fold this short leaves most of a tile to the other axes. */
#define TINY_FOLD 8

static int64_t static_extent(const Axis *axis) {
    return value_is_constant(axis->extent) ? constant_signed(axis->extent) : INT64_MAX;
}

AxisSets stage_tile_shapes(Lowering *lowering, const Stage *stage) {
    AxisSets shapes = {0};
    SCRATCH_PUSH(lowering->job, shapes, stored_axes(stage));
    for (uint32_t index = 0; index < stage->nodes.count; index++) {
        const Node *node = stage->nodes.items[index];
        if (node->op->code != OP_FOLD)
            continue;
        AxisSet axes = fold_axes(node);
        uint32_t known = 0;
        while (known < shapes.count && shapes.items[known] != axes)
            known++;
        if (known == shapes.count)
            SCRATCH_PUSH(lowering->job, shapes, axes);
    }
    return shapes;
}

/* What a stage's accesses ask of its tiles. */
typedef struct {
    AxisSet contiguous; /* some access has stride 1 along these */
    int64_t budget;
} Traffic;

static void note_traffic(Traffic *traffic, const NodeList *nodes) {
    for (uint32_t index = 0; index < nodes->count; index++) {
        const MemoryAccess *access = nodes->items[index]->access;
        if (!access || !access->is_affine)
            continue;
        if (access->touched.rank && type_bytes(type_pointee(access->pointer->type)) > 2)
            traffic->budget = TILE_ELEMENTS;
        unsigned place = 0;
        FOR_EACH_AXIS(axis, access->node->position->axes) {
            if (size_is(access->touched.strides[place++], 1))
                traffic->contiguous |= axis_bit(axis);
        }
    }
}

static bool has_long_fold(const Stage *stage, AxisSet shape) {
    FOR_EACH_AXIS(axis, shape & ~stored_axes(stage)) {
        if (!stage->axes[axis].widest && static_extent(&stage->axes[axis]) > TINY_FOLD)
            return true;
    }
    return false;
}

static bool try_doubling(Stage *stage, const AxisSets *shapes, unsigned number, int64_t budget) {
    Axis *axis = &stage->axes[number];
    if (axis->tile >= static_extent(axis) || axis->tile == axis->widest)
        return false;
    for (uint32_t index = 0; index < shapes->count; index++) {
        AxisSet shape = shapes->items[index];
        if (!(shape & axis_bit(number)))
            continue;
        int64_t elements = 2;
        FOR_EACH_AXIS(other, shape) {
            elements *= stage->axes[other].tile;
        }
        /* A narrower tile across a long fold leaves more blocks to share the work. */
        bool crosses_fold = number < stage->rank && has_long_fold(stage, shape);
        if (elements > budget || (crosses_fold && axis->tile >= 64))
            return false;
    }
    axis->tile *= 2;
    return true;
}

static bool is_narrow(const Stage *stage) {
    for (unsigned number = 0; number < stage->axis_count; number++) {
        if (stage->axes[number].widest)
            return true;
    }
    return false;
}

/* Contiguous axes grow first and in turn, so that a transpose gets a square tile. */
void stage_choose_tiles(Lowering *lowering, Stage *stage) {
    AxisSets shapes = stage_tile_shapes(lowering, stage);
    Traffic traffic = {0, NARROW_TILE_ELEMENTS};
    note_traffic(&traffic, &stage->nodes);
    /* After a fold, far less is stored than was loaded. */
    if (stage->axis_count == stage->rank)
        note_traffic(&traffic, &stage->stores);
    stage->contiguous = traffic.contiguous;
    /* Half a tile halves the code that a narrow tiling adds, and gives more blocks work. */
    int64_t budget = is_narrow(stage) ? traffic.budget / 2 : traffic.budget;
    if (stage->nodes.count > HEAVY_NODES) {
        Signature *signature = &lowering->builder->function->signature;
        signature->hints =
            job_copy(lowering->job, &(Hints){.warps = HEAVY_WARPS}, 1, sizeof(Hints));
        signature->hint_count = 1;
        budget = HEAVY_WARPS * 32;
    }
    for (unsigned number = 0; number < stage->axis_count; number++) {
        if (!stage->axes[number].is_whole)
            stage->axes[number].tile = 1;
    }
    for (bool has_grown = true; has_grown;) {
        has_grown = false;
        for (unsigned number = stage->axis_count; number-- > 0;)
            has_grown |= traffic.contiguous & axis_bit(number) &&
                         try_doubling(stage, &shapes, number, budget);
    }
    for (unsigned number = stage->axis_count; number-- > 0;) {
        while (try_doubling(stage, &shapes, number, budget))
            continue;
    }
}

/* Blocks that split an axis would each repeat a fold that does not depend on it. */
static AxisSet find_unshareable_axes(const Stage *stage) {
    AxisSet serial = 0;
    for (uint32_t index = 0; index < stage->nodes.count; index++) {
        const Node *node = stage->nodes.items[index];
        if (node->op->code != OP_FOLD)
            continue;
        const Axis *folded = &stage->axes[node->folded_axis];
        FOR_EACH_AXIS(axis, stored_axes(stage) & ~node->position->axes) {
            if (static_extent(folded) > SHORT_FOLD ||
                same_size(folded->extent, stage->axes[axis].extent))
                serial |= axis_bit(axis);
        }
    }
    return serial;
}

/* Loops nest in the order of their axes: a fold's axis is made after those of its position. */
static int innermost_loop(const Stage *stage, AxisSet axes) {
    int innermost = NO_LOOP;
    FOR_EACH_AXIS(axis, axes & ~stage->parallel) {
        if (!stage->axes[axis].is_whole)
            innermost = (int)axis;
    }
    return innermost;
}

static void place_nodes(Lowering *lowering, Stage *stage) {
    stage->body = (NodeList){0};
    for (unsigned axis = 0; axis < stage->axis_count; axis++)
        stage->axes[axis].body = (NodeList){0};
    stage->innermost = innermost_loop(stage, stored_axes(stage));
    for (uint32_t index = 0; index < stage->stores.count; index++)
        stage->stores.items[index]->loop = stage->innermost;
    for (unsigned axis = 0; axis < stage->rank; axis++)
        stage->axes[axis].parent = innermost_loop(stage, axis_bit(axis) - 1);
    for (uint32_t index = 0; index < stage->nodes.count; index++) {
        Node *node = stage->nodes.items[index];
        node->loop = innermost_loop(stage, node->position->axes);
        if (node->op->code == OP_FOLD && !stage->axes[node->folded_axis].is_whole)
            stage->axes[node->folded_axis].parent = node->loop;
        NodeList *body = node->loop == NO_LOOP ? &stage->body : &stage->axes[node->loop].body;
        SCRATCH_PUSH(lowering->job, *body, node);
    }
}

void expr_schedule(Lowering *lowering, Stage *stage) {
    stage_choose_tiles(lowering, stage);
    for (unsigned number = 0; number < stage->axis_count; number++) {
        Axis *axis = &stage->axes[number];
        axis->is_whole = axis->tile >= static_extent(axis);
    }
    if (lowering->has_own_grid)
        stage->parallel = serial_axes(stage) & ~find_unshareable_axes(stage);
    place_nodes(lowering, stage);
}

Tiling tiling_save(Lowering *lowering, const Stage *stage) {
    Axis *axes = job_copy(lowering->job, stage->axes, stage->axis_count, sizeof(Axis));
    return (Tiling){axes, stage->parallel, .condition = build_bool(lowering->builder, true)};
}

void tiling_apply(Lowering *lowering, Stage *stage, const Tiling *tiling) {
    for (unsigned axis = 0; axis < stage->axis_count; axis++)
        stage->axes[axis] = tiling->axes[axis];
    stage->parallel = tiling->parallel;
    place_nodes(lowering, stage);
}
