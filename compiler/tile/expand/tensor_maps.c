/* Builds tensor maps in the kernel.
 *
 * A map must lie in global memory. The module has a pool with a place for every role that can run
 * at once, and a role claims one atomically, so launches may overlap in any way. */
#include "compiler/machine/machine.h"
#include "compiler/tile/expand/ops.h"
#include "compiler/tile/expand/tiles.h"
#include "compiler/tile/plan/roles.h"

/* Before PTX 8.6, assemblers took a map's strides in the wrong unit. */
#define TENSOR_MAP_VERSION 86

/* Whether the integer is from 1 to `most`. */
static Value is_within(Builder *builder, Value value, int64_t most) {
    if (type_bits(value->type) < 64 && most >> (type_bits(value->type) - 1))
        return build_immediate(builder, OP_GT, 0, value, 0);
    Value below = build_immediate(builder, OP_SUB, 0, value, 1);
    return build_immediate(builder, OP_LT, FLAG_UNSIGNED, below, most);
}

/* In elements. An axis of one element may have any stride, and gets one that a map can hold. */
static Value stride_of(Lowering *lowering, const ViewAxis *axis) {
    Builder *builder = lowering->builder;
    Value stride = tile_scalar(lowering, axis->stride);
    Value is_single = build_immediate(builder, OP_EQ, 0, tile_scalar(lowering, axis->extent), 1);
    return build_select(builder, is_single, build_constant(builder, stride->type, 16), stride);
}

/* TMA stores 16 bytes at a time, even past the end of a row. */
static Value has_whole_vectors(Lowering *lowering, const TensorMap *map, const View *view) {
    int64_t elements = 1 << (VECTOR_BYTES_LOG2 - element_log2(map->view->type));
    Value width = tile_scalar(lowering, view->axes[map->axes[0]].extent);
    Value rest = build_immediate(lowering->builder, OP_AND, 0, width, elements - 1);
    return build_immediate(lowering->builder, OP_EQ, 0, rest, 0);
}

/* Launchers make the same check, in protocol/host_map.c. A driver may refuse a null address. */
void lower_map_fits(Lowering *lowering, const Op *op) {
    Builder *builder = lowering->builder;
    const TensorMap *map = op->detail;
    View view = view_describe(lowering->job, op->operands[0]);
    int64_t most_stride = MOST_MAP_STRIDE_BYTES >> element_log2(op->operands[0]->type);
    Value fits = map->host
                     ? build_immediate(builder, OP_NE, 0, tile_scalar(lowering, view.pointer), 0)
                     : build_bool(builder, true);
    for (unsigned index = 0; index < map->rank; index++) {
        const ViewAxis *axis = &view.axes[map->axes[index]];
        Value extent = tile_scalar(lowering, axis->extent);
        fits = build_binary(builder, OP_AND, fits, is_within(builder, extent, MOST_MAP_EXTENT));
        if (index)
            fits = build_binary(builder, OP_AND, fits,
                                is_within(builder, stride_of(lowering, axis), most_stride));
    }
    if (map->is_ragged)
        fits = build_binary(builder, OP_AND, fits, has_whole_vectors(lowering, map, &view));
    tile_define_scalar(lowering, op, fits);
}

static uint32_t places_per_multiprocessor(const Lowering *lowering) {
    const Target *target = lowering->job->target;
    uint32_t threads = lowering->builder->function->signature.block[0];
    uint32_t blocks = smaller(target->threads_per_multiprocessor / threads,
                              target->total_shared_bytes / lowering->plan->buffer_peak_bytes);
    return lowering->plan->roles->store ? 2 * blocks : blocks;
}

/* For more multiprocessors than any chip of the target has. Past that, a block would wait. */
static uint32_t pool_places(const Lowering *lowering) {
    uint32_t multiprocessors = lowering->job->target->sm == 90 ? 160 : 256;
    return multiprocessors * places_per_multiprocessor(lowering);
}

static Global *add_array(Lowering *lowering, const char *name, uint32_t size_bytes,
                         uint32_t alignment) {
    Global array = {.name = name,
                    .element = TYPE(I8),
                    .count = (uint64_t)pool_places(lowering) * size_bytes,
                    .alignment_bytes = alignment};
    return module_add_global(lowering->job, lowering->builder->module, &array);
}

static Value element_of(Lowering *lowering, Global *array, Value place, uint32_t size_bytes) {
    Builder *builder = lowering->builder;
    Value start = build_global(builder, TYPE(I64), array);
    return add_scaled(lowering, start, place, build_i32(builder, (int32_t)size_bytes));
}

/* Among the maps that the block builds. */
static uint32_t own_offset(const Lowering *lowering, const TensorMap *map) {
    return roles_own_maps_before(lowering->plan->roles, map->number) * TENSOR_MAP_BYTES;
}

Value map_address(Lowering *lowering, const Op *place, const TensorMap *map) {
    if (map->host)
        return host_map_address(lowering, map);
    uint32_t place_bytes = roles_own_map_bytes(lowering->plan->roles);
    Value first = element_of(lowering, lowering->maps, tile_scalar(lowering, place), place_bytes);
    Value address = build_immediate(lowering->builder, OP_ADD, 0, first, own_offset(lowering, map));
    return build_instruction(lowering->builder, "cvta.global.u64 $0, $r1", TYPE(I64), &address, 1);
}

/* Only a role's first warp handles the maps. */
static Op *begin_in_first_warp(Lowering *lowering) {
    return role_has_other_warps(lowering) ? build_if(lowering->builder, lowering->is_first_warp)
                                          : NULL;
}

static void end_in_first_warp(Lowering *lowering, Op *branch) {
    if (branch)
        build_end(lowering->builder, branch);
}

static Value is_first_thread(Lowering *lowering) {
    return build_immediate(lowering->builder, OP_EQ, 0, lowering->thread_id, 0);
}

/* The multiprocessor's number only spreads the search. The exchange makes a place this block's. */
static Value search_for_place(Lowering *lowering) {
    Builder *builder = lowering->builder;
    uint32_t each = places_per_multiprocessor(lowering);
    PtxRequest own = {"mov.u32 $0, %smid", FLAG_DROPPABLE, TYPE(I32), 1};
    Value first = build_immediate(builder, OP_MUL, 0, build_ptx(builder, &own)[0], each);
    Op *loop = build_loop(builder, &first, 1);
    Value next = loop->regions->arguments[0];
    Value is_past = build_immediate(builder, OP_GE, FLAG_UNSIGNED, next, pool_places(lowering));
    Value place = build_select(builder, is_past, build_i32(builder, 0), next);
    Op exchange = {.space = SPACE_GLOBAL, .mode = COMBINE_EXCHANGE, .ordering = ORDERING_ACQUIRE};
    Value flag = element_of(lowering, lowering->map_claims, place, sizeof(uint32_t));
    Value was = build_atomic(builder, &exchange, flag, NULL, build_i32(builder, 1), NULL);
    Op *claimed = build_if(builder, build_immediate(builder, OP_EQ, 0, was, 0));
    build_terminator(builder, OP_BREAK, &place, 1);
    build_end(builder, claimed);
    next = build_immediate(builder, OP_ADD, 0, place, 1);
    build_terminator(builder, OP_CONTINUE, &next, 1);
    return build_end(builder, loop)[0];
}

void lower_maps_claim(Lowering *lowering, const Op *op) {
    Builder *builder = lowering->builder;
    uint32_t place_bytes = roles_own_map_bytes(lowering->plan->roles);
    if (!lowering->maps) {
        lowering->maps = add_array(lowering, "tensor_maps", place_bytes, TENSOR_MAP_BYTES);
        lowering->map_claims =
            add_array(lowering, "map_claims", sizeof(uint32_t), sizeof(uint32_t));
    }
    Op *branch = build_if(builder, is_first_thread(lowering));
    Value place =
        build_choice_end(builder, branch, search_for_place(lowering), build_i32(builder, 0));
    tile_define_scalar(lowering, op,
                       build_shuffle(builder, SHUFFLE_INDEX, place, build_i32(builder, 0)));
}

void lower_maps_release(Lowering *lowering, const Op *op) {
    Value place = tile_scalar(lowering, op->operands[0]);
    Value flag = element_of(lowering, lowering->map_claims, place, sizeof(uint32_t));
    Op store = {.space = SPACE_GLOBAL, .ordering = ORDERING_RELEASE};
    Value zero = build_i32(lowering->builder, 0);
    /* Among consumers, only the thread that started a store knows that it has ended. */
    Value releases = lowering->is_producer ? is_first_thread(lowering) : elect_in_role(lowering);
    build_store(lowering->builder, &store, &zero, 1, flag, releases);
}

/* `axis` is negative for a field of the whole map. */
static void set_field(Lowering *lowering, Value draft, const char *field, int axis, Value value) {
    const char *place = axis < 0 ? "" : job_format(lowering->job, "%d, ", axis);
    const char *text =
        job_format(lowering->job, "tensormap.replace.tile.%s.shared::cta.b1024.b%u [$r0], %s$1",
                   field, type_bits(value->type), place);
    add_with(lowering, text, (Value[]){draft, value}, 2, NULL);
}

/* The fields that are left at zero mean no interleaving, and zeros for what is out of bounds. */
static void fill_draft(Lowering *lowering, Value draft, const TensorMap *map, const Op *op) {
    /* The unsigned types of 1, 2, 4 and 8 bytes. */
    static const int element_types[] = {0, 1, 2, 4};
    Builder *builder = lowering->builder;
    View view = view_describe(lowering->job, op);
    int element = element_log2(op->type);
    set_field(lowering, draft, "global_address", -1, tile_scalar(lowering, view.pointer));
    set_field(lowering, draft, "rank", -1, build_i32(builder, (int32_t)map->rank - 1));
    for (int index = 0; index < (int)map->rank; index++) {
        const ViewAxis *axis = &view.axes[map->axes[index]];
        Value extent = build_convert(builder, TYPE(I32), 0, tile_scalar(lowering, axis->extent));
        set_field(lowering, draft, "box_dim", index, build_i32(builder, 1 << map->box_bits[index]));
        set_field(lowering, draft, "global_dim", index, extent);
        set_field(lowering, draft, "element_stride", index, build_i32(builder, 1));
        if (!index)
            continue;
        Value stride = build_convert(builder, TYPE(I64), 0, stride_of(lowering, axis));
        set_field(lowering, draft, "global_stride", index - 1,
                  build_immediate(builder, OP_SHL, 0, stride, element));
    }
    set_field(lowering, draft, "elemtype", -1, build_i32(builder, element_types[element]));
    set_field(lowering, draft, "swizzle_mode", -1, build_i32(builder, map->swizzle_bits));
}

void lower_tensor_map(Lowering *lowering, const Op *op) {
    Builder *builder = lowering->builder;
    const TensorMap *map = op->detail;
    uint32_t start = lowering->plan->roles->drafts_start + own_offset(lowering, map);
    Op *in_warp = begin_in_first_warp(lowering);
    Value draft = shared_address_at(lowering, start);
    Value word =
        build_immediate(builder, OP_MUL, 0, lowering->thread_id, TENSOR_MAP_BYTES / WARP_THREADS);
    Value zero = build_i32(builder, 0);
    build_store(builder, &(Op){.space = SPACE_SHARED}, &zero, 1,
                build_binary(builder, OP_ADD, draft, word), NULL);
    add_instruction(lowering, "bar.warp.sync -1", 0);
    Op *in_thread = build_if(builder, is_first_thread(lowering));
    fill_draft(lowering, draft, map, op->operands[1]);
    build_end(builder, in_thread);
    add_instruction(lowering, "bar.warp.sync -1", 0);
    add_with(
        lowering,
        "tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned "
        "[$r0], [$r1], 128",
        (Value[]){map_address(lowering, op->operands[0], map), draft}, 2, NULL);
    end_in_first_warp(lowering, in_warp);
}

void lower_maps_acquire(Lowering *lowering, const Op *op) {
    const Roles *roles = lowering->plan->roles;
    Op *in_warp = begin_in_first_warp(lowering);
    for (uint32_t maps = (uint32_t)op->immediate; maps; maps &= maps - 1) {
        Value map = map_address(lowering, op->operands[0], roles->maps.items[log2_exact(maps)]);
        add_with(lowering, "fence.proxy.tensormap::generic.acquire.gpu [$r0], 128", &map, 1, NULL);
    }
    /* Without these, a map that was rewritten can be read stale: triton-lang/triton issue 7293. */
    add_instruction(lowering, "cp.async.bulk.commit_group", TENSOR_MAP_VERSION);
    add_instruction(lowering, "cp.async.bulk.wait_group.read 0", TENSOR_MAP_VERSION);
    end_in_first_warp(lowering, in_warp);
}
