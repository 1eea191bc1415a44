/* Makes sure that working tile by tile gives what the stores would give whole and in order.
 *
 * Two accesses are safe if they are disjoint, or if each element that they share belongs to one
 * tile of both. What cannot be settled now becomes a condition on the arguments. Between stages, a
 * failed condition leaves the work to one block, which keeps the order. Otherwise the old values
 * would need a copy, and the kernel or the launch is refused.
 *
 * The checks look at the plain tilings. Within a stage they hold for the others too, which only
 * resize tiles and leave more of the work to one block. */
#include "compiler/expr/plan.h"

#define LIMIT_OVERLAP_CHECKS 16384u

static bool is_along(const MemoryAccess *access, unsigned axis) {
    const Index *index = access->node->position->indices[axis];
    return index->kind == INDEX_AXIS && index->axes == axis_bit(axis);
}

/* The stored axes along which the access meets a store one tile at a time. A load that comes
 * before a loop of its own block has seen all of that axis. */
static AxisSet stepped_axes(const MemoryAccess *access) {
    const Stage *stage = access->stage;
    AxisSet stepped = stage->parallel;
    for (int loop = access->node->loop; loop != NO_LOOP; loop = stage->axes[loop].parent) {
        if ((unsigned)loop < stage->rank)
            stepped |= axis_bit((unsigned)loop);
    }
    return stepped;
}

/* Whether the access covers the store's elements, each in the tile that stores it. */
static Value is_aligned(Builder *builder, const MemoryAccess *access, const MemoryAccess *store,
                        AxisSet axes) {
    bool follows_axes = access->tensor.rank == store->tensor.rank;
    FOR_EACH_AXIS(axis, axes) {
        follows_axes = follows_axes && is_along(access, (unsigned)axis);
    }
    Value is_same = follows_axes ? windows_are_equal(builder, &access->tensor, &store->tensor)
                                 : build_bool(builder, false);
    if (!access->is_affine || access->node->position->axes != store->node->position->axes ||
        access->stage != store->stage)
        return is_same;
    return build_binary(builder, OP_OR, is_same,
                        windows_are_equal(builder, &access->touched, &store->touched));
}

static bool have_same_blocks(const Tiling *left, const Tiling *right) {
    bool is_same = left->parallel == right->parallel;
    FOR_EACH_AXIS(axis, left->parallel & right->parallel) {
        is_same = is_same && left->axes[axis].tile == right->axes[axis].tile &&
                  same_size(left->axes[axis].extent, right->axes[axis].extent);
    }
    return is_same;
}

static const Tiling *plain_tiling(const Stage *stage) {
    return &stage->tilings.items[stage->tilings.count - 1];
}

/* Whether each limit of the first tiling is one of the second's. */
static bool has_limits_of(const Stage *stage, const Tiling *tiling, const Stage *other_stage,
                          const Tiling *other) {
    FOR_EACH_AXIS(number, tiling_limited_axes(stage, tiling)) {
        const Axis *axis = &tiling->axes[number];
        bool is_found = false;
        FOR_EACH_AXIS(match, tiling_limited_axes(other_stage, other)) {
            is_found |= other->axes[match].limit == axis->limit &&
                        same_size(other->axes[match].extent, axis->extent);
        }
        if (!is_found)
            return false;
    }
    return true;
}

static bool always_have_same_blocks(const Stage *left, const Stage *right) {
    bool is_same = left->tilings.count == right->tilings.count;
    for (uint32_t index = 0; is_same && index < left->tilings.count; index++) {
        const Tiling *first = &left->tilings.items[index];
        const Tiling *second = &right->tilings.items[index];
        is_same = have_same_blocks(first, second) && has_limits_of(left, first, right, second) &&
                  has_limits_of(right, second, left, first);
    }
    return is_same;
}

/* Whether the access is in the loop of a fold that ends before the stage stores anything. */
static bool is_in_outer_fold(const MemoryAccess *access) {
    const Stage *stage = access->stage;
    int outermost = NO_LOOP;
    for (int loop = access->node->loop; loop != NO_LOOP; loop = stage->axes[loop].parent)
        outermost = loop;
    return outermost >= (int)stage->rank;
}

static void restrict_to(Builder *builder, Value *permission, Value condition) {
    *permission = build_binary(builder, OP_AND, *permission, condition);
}

static void check_within_stage(Lowering *lowering, const MemoryAccess *access,
                               const MemoryAccess *store, Value is_disjoint) {
    Builder *builder = lowering->builder;
    AxisSet stepped = stepped_axes(access);
    if (stepped)
        expr_require(
            lowering,
            build_binary(builder, OP_OR, is_disjoint, is_aligned(builder, access, store, stepped)),
            "this store overlaps other elements that it reads or stores, over more than "
            "one tile; store to separate memory");
    /* Each block that shared the stores' loop would repeat a load that comes before it. */
    if (serial_axes(store->stage) & ~stepped && !is_in_outer_fold(access))
        restrict_to(builder, &store->stage->may_split, is_disjoint);
}

static void check_across_stages(Lowering *lowering, const MemoryAccess *access,
                                const MemoryAccess *store, Value is_disjoint) {
    Builder *builder = lowering->builder;
    restrict_to(builder, &access->stage->may_split, is_disjoint);
    restrict_to(builder, &store->stage->may_split, is_disjoint);
    if (!access->stage->parallel && !store->stage->parallel)
        return;
    Value is_safe = is_disjoint;
    if (have_same_blocks(plain_tiling(access->stage), plain_tiling(store->stage))) {
        is_safe = build_binary(builder, OP_OR, is_safe,
                               is_aligned(builder, access, store, store->stage->parallel));
        if (is_safe != is_disjoint && !always_have_same_blocks(access->stage, store->stage))
            restrict_to(builder, &lowering->may_retile, is_disjoint);
    }
    restrict_to(builder, &lowering->is_parallel, is_safe);
}

/* For an overlap that is certain unless the arrays are empty, which is as good as certain. */
static bool surely_overlap(Builder *builder, const MemoryAccess *access,
                           const MemoryAccess *store) {
    if (access->touched.root != store->touched.root)
        return false;
    Value is_same_start = sizes_are_equal(builder, access->touched.offset, store->touched.offset);
    return value_is_constant(is_same_start) && is_same_start->immediate;
}

static void check_pair(Lowering *lowering, MemoryAccess *access, MemoryAccess *store) {
    Builder *builder = lowering->builder;
    builder->location = store->node->op->location;
    Value is_safe = surely_overlap(builder, access, store)
                        ? build_bool(builder, false)
                        : windows_are_disjoint(builder, &access->touched, &store->touched);
    if (value_is_constant(is_safe) && is_safe->immediate)
        return;
    access->is_ordered = true;
    store->is_ordered = true;
    const uint32_t *order = lowering->order;
    if (access->stage == store->stage) {
        check_within_stage(lowering, access, store, is_safe);
    } else if (order[access->node->op->id] < order[store->node->op->id] &&
               order[access->stage->stores.items[0]->op->id] > order[store->node->op->id]) {
        expr_require(
            lowering, is_safe,
            "this store overlaps memory whose old values a later store still needs; put that "
            "store first");
    } else {
        check_across_stages(lowering, access, store, is_safe);
    }
}

static void check_self_overlap(Lowering *lowering, const MemoryAccess *store) {
    const Window *window = &store->tensor;
    for (unsigned axis = 0; axis < window->rank; axis++) {
        lowering->builder->location = store->node->op->location;
        if (size_is(window->strides[axis], 0))
            expr_require(lowering,
                         build_immediate(lowering->builder, OP_LE, 0, window->extents[axis], 1),
                         "a stride of 0 makes this store overlap itself; fold the axis first");
    }
}

static void add_overlap(Lowering *lowering, MemoryAccess *access, MemoryAccess *store) {
    if (lowering->overlaps.count == LIMIT_OVERLAP_CHECKS)
        job_fail(lowering->job, COMPILE_LIMIT, store->node->op->location,
                 "over %u pairs of accesses may overlap; declare pointers no_alias",
                 LIMIT_OVERLAP_CHECKS);
    SCRATCH_PUSH(lowering->job, lowering->overlaps, ((Overlap){access, store}));
    access->stage->may_overlap = true;
    store->stage->may_overlap = true;
}

void expr_find_overlaps(Lowering *lowering) {
    for (uint32_t index = 0; index < lowering->accesses.count; index++) {
        MemoryAccess *store = lowering->accesses.items[index];
        if (!access_is_store(store))
            continue;
        job_poll(lowering->job);
        check_self_overlap(lowering, store);
        for (uint32_t other = 0; other < lowering->accesses.count; other++) {
            MemoryAccess *access = lowering->accesses.items[other];
            if ((!access_is_store(access) || other < index) &&
                windows_may_meet(lowering, &access->touched, &store->touched))
                add_overlap(lowering, access, store);
        }
    }
}

void expr_check_hazards(Lowering *lowering) {
    lowering->is_parallel = build_bool(lowering->builder, true);
    lowering->may_retile = lowering->is_parallel;
    for (uint32_t index = 0; index < lowering->stages.count; index++)
        lowering->stages.items[index]->may_split = lowering->is_parallel;
    for (uint32_t index = 0; index < lowering->overlaps.count; index++) {
        const Overlap *overlap = &lowering->overlaps.items[index];
        check_pair(lowering, overlap->access, overlap->store);
    }
    if (value_is_constant(lowering->is_parallel) && !lowering->is_parallel->immediate)
        job_warn(lowering->job,
                 "kernel %s: a store and a later access would meet across blocks, so one block "
                 "does all the work; make two kernels of it to use more",
                 lowering->builder->function->signature.name);
}
