/* Keeps track of where each tile's elements are, and finds the cheapest way to a wanted slice. */
#include "compiler/tile/expand/tiles.h"

#include "compiler/tile/expand/shared.h"

/* Looking through more remembered slices than this would cost more than making one again. */
#define MOST_SEARCHED 24

void tile_forget(Lowering *lowering, const Op *tile) {
    state_of(lowering, tile)->scalar = NULL;
    state_of(lowering, tile)->copies = NULL;
    state_of(lowering, tile)->slices = NULL;
}

Copy *tile_add_copy(Lowering *lowering, const Op *tile, Copy copy) {
    ValueState *state = state_of(lowering, tile);
    Copy **list = copy.is_whole ? &state->copies : &state->slices;
    while (*list && !(*list)->region->is_open)
        *list = (*list)->next;
    copy.next = *list;
    copy.region = lowering->builder->open[lowering->builder->depth];
    *list = job_copy(lowering->job, &copy, 1, sizeof(copy));
    return *list;
}

Copy *tile_find_copy(const Lowering *lowering, const Op *tile, Residence residence) {
    Copy *oldest = NULL;
    for (Copy *copy = state_of(lowering, tile)->copies; copy; copy = copy->next) {
        if (copy->residence == residence && copy->region->is_open)
            oldest = copy;
    }
    return oldest;
}

static const Copy *find_original(const Lowering *lowering, const Op *tile) {
    const Copy *copy = tile_find_copy(lowering, tile, IN_SCRATCH);
    if (!copy)
        copy = tile_find_copy(lowering, tile, IN_TENSOR_MEMORY);
    return copy ? copy : tile_find_copy(lowering, tile, IN_REGISTERS);
}

/* Registers serve best where no select is needed to find an element. */
static const Copy *find_local(const Lowering *lowering, const Op *tile, const Slice *slice,
                              bool may_select) {
    for (const Copy *copy = state_of(lowering, tile)->copies; copy; copy = copy->next) {
        if (copy->residence == IN_SHARED || !copy->region->is_open ||
            !layout_is_local(&copy->slice.layout, &slice->layout))
            continue;
        /* What is read from tensor memory is remembered, like anything that is fetched. */
        if (copy->residence == IN_TENSOR_MEMORY && !may_select)
            continue;
        if (may_select || copy->residence == IN_SCRATCH ||
            !(layout_register_mask(&copy->slice.layout) & slice_dynamic_bits(slice)))
            return copy;
    }
    return NULL;
}

static const Value *find_remembered(const Copy *copy, const Slice *slice) {
    for (int searched = 0; copy && searched < MOST_SEARCHED; copy = copy->next, searched++) {
        if (copy->residence == IN_REGISTERS && copy->region->is_open &&
            copy->slice.fixed == slice->fixed && copy->slice.moving == slice->moving &&
            layout_equal(&copy->slice.layout, &slice->layout))
            return copy->values;
    }
    return NULL;
}

static const Value *fetch(Lowering *lowering, const Op *tile, const Slice *slice) {
    Type type = machine_type(tile->type);
    const Copy *copy = tile_find_copy(lowering, tile, IN_SHARED);
    if (copy)
        return shared_read(lowering, copy->shared, type, slice);
    if (plan_is_lazy(lowering->plan, tile))
        return compute_elements(lowering, tile, slice);
    copy = find_local(lowering, tile, slice, true);
    if (copy)
        return copy_read_local(lowering, copy, type, slice);
    copy = find_original(lowering, tile);
    if (!copy)
        job_fail(lowering->job, COMPILE_INTERNAL, tile->location, "the result of %s has been lost",
                 op_name(tile));
    return exchange(lowering, copy, type, slice);
}

static const Value *repeat(Lowering *lowering, Value scalar, const Slice *slice) {
    Value *values = new_values(lowering, layout_registers(&slice->layout));
    for (uint32_t reg = 0; reg < layout_registers(&slice->layout); reg++)
        values[reg] = scalar;
    return values;
}

const Value *tile_get(Lowering *lowering, const Op *tile, const Slice *slice) {
    const ValueState *state = state_of(lowering, tile);
    if (state->scalar)
        return repeat(lowering, state->scalar, slice);
    const Layout *layout = &slice->layout;
    uint32_t covered = layout_register_mask(layout) | layout_thread_mask(layout);
    bool is_whole = covered == (1u << plan_of(lowering->plan, tile)->bits) - 1;
    const Value *values = find_remembered(is_whole ? state->copies : state->slices, slice);
    if (values)
        return values;
    const Copy *local = find_local(lowering, tile, slice, false);
    if (local)
        return copy_read_local(lowering, local, machine_type(tile->type), slice);
    values = fetch(lowering, tile, slice);
    tile_add_copy(lowering, tile, (Copy){.is_whole = is_whole, .slice = *slice, .values = values});
    return values;
}

const Value *tile_get_mapped(Lowering *lowering, const Op *tile, const Slice *slice,
                             const BitMap *map, const Slice *shift) {
    if (state_of(lowering, tile)->scalar)
        return tile_get(lowering, tile, slice);
    Slice mapped = slice_map(lowering, slice, map);
    if (shift)
        slice_shift(lowering, &mapped, shift);
    const Value *source = tile_get(lowering, tile, &mapped);
    if (mapped.layout.reg_bits == slice->layout.reg_bits)
        return source;
    Value *values = new_values(lowering, layout_registers(&slice->layout));
    for (uint32_t reg = 0; reg < layout_registers(&slice->layout); reg++) {
        uint32_t index = bitmap_apply(map, layout_index_of(&slice->layout, reg));
        values[reg] = source[layout_register_of(&mapped.layout, index)];
    }
    return values;
}

Value tile_scalar(Lowering *lowering, const Op *value) {
    return state_of(lowering, value)->scalar;
}

void tile_define_scalar(Lowering *lowering, const Op *value, Value scalar) {
    state_of(lowering, value)->scalar = scalar;
}

uint32_t tile_take_scratch(Lowering *lowering, const Op *tile, const Layout *layout,
                           uint32_t last_use) {
    uint32_t size_bytes = type_bytes(tile->type) << layout->reg_bits;
    return scratch_take(lowering, size_bytes, last_use);
}

Copy *tile_define(Lowering *lowering, const Op *tile, const Layout *layout, bool in_chunks) {
    const ValuePlan *value = plan_of(lowering->plan, tile);
    if (value->bits == 0)
        return NULL;
    tile_forget(lowering, tile);
    Copy copy = {.is_whole = true, .slice = slice_of(layout)};
    if (in_chunks) {
        copy.residence = IN_SCRATCH;
        copy.offset = tile_take_scratch(lowering, tile, layout, value->last_use);
    }
    return tile_add_copy(lowering, tile, copy);
}

void tile_put(Lowering *lowering, const Op *tile, Copy *copy, const Slice *slice,
              const Value *values) {
    if (!copy)
        tile_define_scalar(lowering, tile, values[0]);
    else if (copy->residence == IN_SCRATCH)
        scratch_write(lowering, copy, machine_type(tile->type), slice, values);
    else
        copy->values = values;
}

void tile_define_whole(Lowering *lowering, const Op *tile, const Layout *layout,
                       const Value *values) {
    Slice whole = slice_of(layout);
    tile_put(lowering, tile, tile_define(lowering, tile, layout, false), &whole, values);
}
