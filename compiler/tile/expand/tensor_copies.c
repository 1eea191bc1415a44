/* Starts TMA's copies, between a buffer and the view that a tensor map describes. */
#include "compiler/machine/machine.h"
#include "compiler/tile/expand/hazards.h"
#include "compiler/tile/expand/ops.h"
#include "compiler/tile/expand/products.h"
#include "compiler/tile/expand/tiles.h"
#include "compiler/tile/plan/memory.h"
#include "compiler/tile/plan/roles.h"
#include "compiler/tile/plan/tensor_memory.h"
#include "compiler/tile/schedule/schedule.h"

#define BULK_VERSION 80

/* A wide coordinate is held to a range that is still out of bounds at both ends. */
static Value origin_of(Lowering *lowering, const ViewAxis *axis, const Op *index) {
    Builder *builder = lowering->builder;
    bool is_wide = type_bits(index->type) == 64 || type_bits(axis->extent->type) == 64;
    Value origin =
        build_convert(builder, is_wide ? TYPE(I64) : TYPE(I32), 0, tile_scalar(lowering, index));
    origin = build_immediate(builder, OP_MUL, 0, origin, axis->step);
    if (is_wide) {
        origin = build_immediate(builder, OP_MIN, 0, origin, MOST_MAP_EXTENT);
        origin = build_immediate(builder, OP_MAX, 0, origin, -MOST_MAP_EXTENT);
    }
    return build_convert(builder, TYPE(I32), 0, origin);
}

void slice_shift_by_rank(Lowering *lowering, Slice *slice, uint32_t index_mask,
                         uint32_t rank_mask) {
    Builder *builder = lowering->builder;
    Value rank = build_immediate(builder, OP_AND, 0, cluster_rank(lowering), rank_mask);
    Value is_set = build_immediate(builder, OP_NE, 0, rank, 0);
    Slice shift = {.moving_bits = index_mask};
    shift.moving = build_select(builder, is_set, build_i32(builder, (int32_t)index_mask),
                                build_i32(builder, 0));
    slice_shift(lowering, slice, &shift);
}

/* The tile's index bits that this block's rank sets, among the blocks that share the tile. */
static Slice own_part(Lowering *lowering, const TensorMap *map) {
    Slice part = {layout_empty()};
    uint32_t ranks = map->shared_ranks;
    for (uint32_t bits = map->part_mask; bits; bits &= bits - 1, ranks &= ranks - 1)
        slice_shift_by_rank(lowering, &part, bits & -bits, ranks & -ranks);
    if (map->half_mask)
        slice_shift_by_rank(lowering, &part, map->half_mask, 1);
    return part;
}

/* A bit for each block that shares the tile with this one, itself included. */
static Value receivers_of(Lowering *lowering, const TensorMap *map) {
    Builder *builder = lowering->builder;
    Value first =
        build_immediate(builder, OP_AND, 0, cluster_rank(lowering), ~(int64_t)map->shared_ranks);
    Value mask =
        build_binary(builder, OP_SHL, build_i32(builder, (int32_t)tensor_map_peers(map)), first);
    return build_convert(builder, TYPE(I16), 0, mask);
}

/* On sm_120 the assembler makes a call of any copy that may reach another block: jax-ml/jax pull
 * request 40721. The other form needs PTX 8.6, as every target after sm_90a does anyway. */
static const char *load_template(const Plan *plan, const TensorMap *map) {
    Job *job = plan->job;
    bool is_paired = plan_is_paired(plan);
    bool names_cluster = map->shared_ranks || is_paired || job->target->sm == 90;
    Text text = {0};
    text_format(job, &text,
                "cp.async.bulk.tensor.%ud%s.shared::%s.global.mbarrier::complete_tx::bytes%s "
                "[$r0], [$r1, ",
                map->rank, is_paired ? ".cta_group::2" : "", names_cluster ? "cluster" : "cta",
                map->shared_ranks ? ".multicast::cluster" : "");
    product_add_registers(job, &text, 3, map->rank, "$r");
    text_add(job, &text, "], [$r2]");
    if (map->shared_ranks)
        text_format(job, &text, ", $r%u", 3 + map->rank);
    return text.data;
}

/* Boxes start at multiples of the swizzle's period, so their offsets simply add up. */
static uint32_t offset_of(const SharedLayout *layout, uint32_t index) {
    uint32_t offset = 0;
    for (; index; index &= index - 1)
        offset += layout->column[log2_exact(index)];
    return offset;
}

/* The copies of one tile. Each takes its address in shared memory, the map, a barrier, the box's
 * coordinates and the receivers, as far as its template names them. */
typedef struct {
    const TensorMap *map;
    View view;
    const SharedLayout *layout;
    uint32_t boxes;               /* the tile's index bits that choose among them */
    Value start;                  /* of the first in shared memory, */
    Value origins[MOST_MAP_RANK]; /* and in the tensor */
    Value inputs[4 + MOST_MAP_RANK];
} Copies;

static Copies find_copies(Lowering *lowering, const TensorMap *map, const Op *view,
                          const Value *indices, const SharedTile *tile) {
    Builder *builder = lowering->builder;
    Copies copies = {map, view_describe(lowering->job, view), tile->layout};
    Slice part = own_part(lowering, map);
    copies.start = build_binary(builder, OP_ADD, tile->base,
                                slice_linear(lowering, &part, tile->layout->column, NULL));
    for (unsigned index = 0; index < map->rank; index++) {
        const ViewAxis *axis = &copies.view.axes[map->axes[index]];
        Value origin = origin_of(lowering, axis, indices[map->axes[index]]);
        copies.origins[index] =
            build_binary(builder, OP_ADD, origin, slice_coordinate(lowering, &part, axis->field));
        copies.boxes |=
            field_mask(axis->field) & ~map->box_mask & ~map->part_mask & ~map->half_mask;
    }
    return copies;
}

static void start_copies(Lowering *lowering, Copies *copies, const char *text) {
    Builder *builder = lowering->builder;
    const TensorMap *map = copies->map;
    Value *inputs = copies->inputs;
    uint32_t box = 0;
    do {
        inputs[0] =
            build_immediate(builder, OP_ADD, 0, copies->start, offset_of(copies->layout, box));
        for (unsigned index = 0; index < map->rank; index++) {
            Field field = copies->view.axes[map->axes[index]].field;
            inputs[3 + index] = build_immediate(builder, OP_ADD, 0, copies->origins[index],
                                                (box & field_mask(field)) >> field.first);
        }
        add_with(lowering, text, inputs, 3 + map->rank + (map->shared_ranks != 0), NULL);
        box = (box - copies->boxes) & copies->boxes;
    } while (box);
}

void lower_tensor_copy(Lowering *lowering, const Op *op) {
    const Op *load = op->operands[1];
    const TensorMap *map = plan_of(lowering->plan, load)->memory->map;
    Value slot = tile_scalar(lowering, op->operands[2]);
    SharedTile tile = shared_in_buffer(lowering, buffer_of(op->operands[0]), slot);
    Copies copies = find_copies(lowering, map, load->operands[0], access_indices(load), &tile);
    copies.inputs[1] = map_address(lowering, op->operands[4], map);
    copies.inputs[2] = signal_address(lowering, op->operands[3], slot);
    if (plan_is_paired(lowering->plan))
        copies.inputs[2] = address_in_leader(lowering, copies.inputs[2]);
    copies.inputs[3 + map->rank] = map->shared_ranks ? receivers_of(lowering, map) : NULL;
    Op *branch = build_if(lowering->builder, elect_in_role(lowering));
    start_copies(lowering, &copies, load_template(lowering->plan, map));
    build_end(lowering->builder, branch);
}

static const char *store_template(Job *job, const TensorMap *map) {
    Text text = {0};
    text_format(job, &text, "cp.async.bulk.tensor.%ud.global.shared::cta.bulk_group [$r1, ",
                map->rank);
    product_add_registers(job, &text, 3, map->rank, "$r");
    text_add(job, &text, "], [$r0]");
    return text.data;
}

void lower_tensor_store(Lowering *lowering, const Op *op) {
    Builder *builder = lowering->builder;
    const TensorMap *map = op->detail;
    const SharedTile *tile = tile_find_copy(lowering, op->operands[1], IN_SHARED)->shared;
    announce_shared(lowering, HAZARD_ASYNC_READ, tile);
    Copies copies = find_copies(lowering, map, op->operands[0], op->operands + 3, tile);
    copies.inputs[1] = map_address(lowering, op->operands[2], map);
    copies.inputs[2] = copies.start;
    /* A store may not start at a negative coordinate. Such a tile lies wholly outside the view. */
    Value stores = elect_in_role(lowering);
    for (unsigned index = 0; index < map->rank; index++) {
        Value is_near =
            build_immediate(builder, OP_LT, FLAG_UNSIGNED, copies.origins[index], MOST_MAP_EXTENT);
        stores = build_binary(builder, OP_AND, stores, is_near);
    }
    Op *branch = build_if(builder, stores);
    start_copies(lowering, &copies, store_template(lowering->job, map));
    add_instruction(lowering, "cp.async.bulk.commit_group", BULK_VERSION);
    build_end(builder, branch);
}

/* Other threads learn of the end only at a barrier, so for them the buffer is still being read. */
void lower_store_wait(Lowering *lowering, const Op *op) {
    add_instruction(
        lowering, op->immediate ? "cp.async.bulk.wait_group.read 0" : "cp.async.bulk.wait_group 0",
        BULK_VERSION);
    announce_buffers(lowering, HAZARD_READ, op);
}
