/* Finds the boxes in which TMA can copy a view's tile into its layout in shared memory. */
#include "compiler/tile/plan/memory.h"
#include "compiler/tile/plan/roles.h"

#define WIDEST_ROW_LOG2 7
#define LONGEST_BOX_LOG2 8
/* Boxes start where the swizzle pattern does. */
#define LEAST_BOX_LOG2 10
#define LEAST_PLAIN_BOX_LOG2 7
#define MOST_COPIES_LOG2 4

/* The tile's index bits, by the distance in shared memory that each stands for. */
typedef struct {
    Bit bits[INDEX_BITS];
    int count;
} Sequence;

static uint32_t top_bit(uint32_t column) {
    return 1u << (31 - __builtin_clz(column));
}

/* Of a pair's operand, one bit has no place in shared memory. */
static Sequence sequence_of(const SharedLayout *shared, int count) {
    Sequence sequence = {0};
    for (int bit = 0; bit < count; bit++) {
        if (!shared->column[bit])
            continue;
        sequence.bits[log2_exact(top_bit(shared->column[bit])) - shared->element_log2] = (Bit)bit;
        sequence.count++;
    }
    return sequence;
}

/* TMA takes the bits of the address from 128 up, and flips as many from 16 up. */
static bool has_swizzle(const SharedLayout *shared, const Sequence *sequence, int swizzle_bits) {
    for (int place = 0; place < sequence->count; place++) {
        Bit bit = sequence->bits[place];
        uint32_t plain = top_bit(shared->column[bit]);
        uint32_t row = plain >> WIDEST_ROW_LOG2 & ((1u << swizzle_bits) - 1);
        if (shared->column[bit] != (plain | row << VECTOR_BYTES_LOG2))
            return false;
    }
    return true;
}

static bool has_axis(const TensorMap *map, unsigned axis) {
    for (unsigned index = 0; index < map->rank; index++) {
        if (map->axes[index] == axis)
            return true;
    }
    return false;
}

/* Adds the axis that starts at this place in the sequence. Returns how many bits it takes. */
static int add_axis(TensorMap *map, const View *view, const Sequence *sequence, int place,
                    int most) {
    for (unsigned axis = 0; most > 0 && axis < view->rank; axis++) {
        Field field = view->axes[axis].field;
        if (!field.count || field.first != sequence->bits[place] || has_axis(map, axis))
            continue;
        int count = 0;
        while (count < smaller(most, field.count) &&
               sequence->bits[place + count] == field.first + count)
            count++;
        map->axes[map->rank] = (uint8_t)axis;
        map->box_bits[map->rank++] = (uint8_t)count;
        map->box_mask |= field_mask((Field){field.first, count});
        return count;
    }
    return 0;
}

static bool find_boxes(const Plan *plan, const Op *access, const View *view, uint32_t shared_ranks,
                       TensorMap *map) {
    const MemoryPlan *memory = plan_of(plan, access)->memory;
    int element = element_log2(access_type(access));
    Sequence sequence = sequence_of(memory->staged, tile_bits(access_type(access)));
    int end = sequence.count - __builtin_popcount(shared_ranks);
    *map = (TensorMap){.view = access->operands[0], .shared_ranks = shared_ranks};
    map->half_mask = memory->half_mask;
    map->is_ragged = memory->is_ragged && access->code == OP_STORE_VIEW;
    for (int place = larger(end, 0); place < sequence.count; place++)
        map->part_mask |= bit_mask(sequence.bits[place]);
    /* tcgen05 takes scales with no swizzle, which allows rows of any length. */
    bool is_plain = memory->holds_scales && has_swizzle(memory->staged, &sequence, 0);
    int row_bits = is_plain ? LONGEST_BOX_LOG2 : WIDEST_ROW_LOG2 - element;
    int place = add_axis(map, view, &sequence, 0, smaller(row_bits, end));
    map->swizzle_bits = is_plain ? 0 : place + element - VECTOR_BYTES_LOG2;
    if (sequence.bits[0] != memory->order[0] || place + element < VECTOR_BYTES_LOG2 ||
        !has_swizzle(memory->staged, &sequence, map->swizzle_bits))
        return false;
    for (int taken = 1; taken; place += taken)
        taken = add_axis(map, view, &sequence, place, smaller(LONGEST_BOX_LOG2, end - place));
    for (unsigned axis = 0; axis < view->rank; axis++) {
        if (!has_axis(map, axis))
            map->axes[map->rank++] = (uint8_t)axis;
    }
    int least_log2 = is_plain ? LEAST_PLAIN_BOX_LOG2 : LEAST_BOX_LOG2;
    return place == sequence.count ||
           (place + element >= least_log2 && end - place <= MOST_COPIES_LOG2);
}

/* Vectors of 16 bytes prove the base, the strides and each tile's start to be aligned. */
static bool can_have_map(const Plan *plan, const Op *access, const View *view) {
    const MemoryPlan *memory = plan_of(plan, access)->memory;
    if (access->operands[0]->code != OP_TILED_VIEW || view->rank > MOST_MAP_RANK ||
        (access->flags & FLAG_NO_TMA) || (op_is_load(access) && !load_pads_with_zeros(access)) ||
        memory_copy_bits(memory) + element_log2(access_type(access)) != VECTOR_BYTES_LOG2)
        return false;
    /* A tile at a negative index is all padding, where TMA would copy its far end. */
    for (unsigned axis = 0; axis < view->rank; axis++) {
        bool overlaps = view->axes[axis].step < 1 << view->axes[axis].field.count;
        if (overlaps && !view->axes[axis].is_clipped &&
            facts_of(plan, access_indices(access)[axis])->range.low < 0)
            return false;
    }
    return true;
}

/* Rows of up to 128 bytes, in memory's own order, as wgmma's operands have them. */
static const SharedLayout *rows_layout(const Plan *plan, const Op *access) {
    const MemoryPlan *memory = plan_of(plan, access)->memory;
    BitMap inner = bitmap_empty();
    BitMap outer = bitmap_empty();
    BitMap none = bitmap_empty();
    for (int place = 0; place < tile_bits(access_type(access)); place++) {
        if (place < memory->contiguous_bits)
            inner.to[place] = memory->order[place];
        else
            outer.to[place - memory->contiguous_bits] = memory->order[place];
    }
    SharedLayout shared =
        swizzle_for_descriptor(element_log2(access_type(access)), &inner, &outer, &none);
    return job_copy(plan->job, &shared, 1, sizeof(shared));
}

static bool find_best_boxes(const Plan *plan, const Op *access, const View *view,
                            uint32_t shared_ranks, TensorMap *map) {
    return (shared_ranks && find_boxes(plan, access, view, shared_ranks, map)) ||
           find_boxes(plan, access, view, 0, map);
}

bool tensor_map_describe(const Plan *plan, const Op *access, bool may_multicast, TensorMap *map) {
    if (access->code != OP_LOAD_VIEW && access->code != OP_STORE_VIEW)
        return false;
    MemoryPlan *memory = plan_of(plan, access)->memory;
    View view = view_describe(plan->job, access->operands[0]);
    if (!can_have_map(plan, access, &view))
        return false;
    /* Scales are too few bytes to share, and each block of a pair needs them all. */
    may_multicast &= !memory->holds_scales;
    uint32_t all_ranks = may_multicast ? (1u << plan->limits.cluster_bits) - 1 : 0;
    uint32_t shared_ranks = all_ranks & ~plan_of(plan, access)->rank_bits;
    if (memory->half_mask)
        shared_ranks &= ~1u;
    if (memory->staged && find_best_boxes(plan, access, &view, shared_ranks, map))
        return true;
    if (memory->is_described)
        return false;
    const SharedLayout *before = memory->staged;
    memory->staged = rows_layout(plan, access);
    if (find_best_boxes(plan, access, &view, shared_ranks, map))
        return true;
    memory->staged = before;
    return false;
}
