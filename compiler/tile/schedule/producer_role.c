/* Builds the producer of a specialised kernel: a copy of all its early ops, in their own loops and
 * branches. The sweep then drops those that no load needs. */
#include "compiler/machine/machine.h"
#include "compiler/tile/plan/buffers.h"
#include "compiler/tile/plan/memory.h"
#include "compiler/tile/schedule/consumer.h"
#include "compiler/tile/schedule/roles.h"
#include "compiler/tile/schedule/schedule.h"

typedef struct {
    const Shared *shared;
    Rewriter *rewriter;
    RingPlace place;
    Value maps;    /* where they are */
    Value by_maps; /* as in Shared, or a constant within one version of a loop */
    int slot_number;
    Value slot;  /* in hand */
    Value bytes; /* a variable: what tensor copies bring to that slot */
    /* Variables, for each map that is built before a loop. */
    Value is_stale[MOST_TENSOR_MAPS]; /* its view has been made anew since */
    Value is_usable[MOST_TENSOR_MAPS];
} Role;

static void copy_by_map(const Role *role, Value buffer, Value load) {
    Rewriter *rewriter = role->rewriter;
    Value operands[] = {buffer, load, role->slot, role->shared->full, role->maps};
    rewriter_build(rewriter, OP_TENSOR_COPY, TYPE(NONE), operands, COUNT_OF(operands));
    Value bytes = rewriter_read(rewriter, role->bytes);
    int64_t size_bytes = buffer_of(buffer)->layout->size_bytes;
    rewriter_set(rewriter, role->bytes,
                 build_immediate(rewriter->builder, OP_ADD, 0, bytes, size_bytes));
}

static Value uses_map(const Role *role, const TensorMap *map) {
    if (!map)
        return build_bool(role->rewriter->builder, false);
    Value is_usable = role->is_usable[map->number];
    return is_usable ? rewriter_read(role->rewriter, is_usable) : role->by_maps;
}

static void start_copy(const Role *role, const Op *op) {
    Rewriter *rewriter = role->rewriter;
    Value buffer = rewriter_value(rewriter, op->operands[0]);
    Value load = rewriter_copy(rewriter, op->operands[1]);
    load->operands[access_token_slot(load)] = NULL;
    Value by_map = uses_map(role, plan_of(rewriter->source, op->operands[1])->memory->map);
    if (value_is_true(by_map)) {
        copy_by_map(role, buffer, load);
        return;
    }
    Op *choice = NULL;
    if (!value_is_constant(by_map)) {
        choice = build_if(rewriter->builder, by_map);
        copy_by_map(role, buffer, load);
        build_else(rewriter->builder, choice);
    }
    rewriter_build(rewriter, OP_COPY_START, TYPE(NONE), (Value[]){buffer, load, role->slot}, 3);
    if (choice)
        build_end(rewriter->builder, choice);
}

static void begin_slot(Role *role) {
    role->slot = ring_place_take(role->shared, role->place, role->shared->empty, NULL);
    role->bytes = rewriter_variable(role->rewriter, build_i32(role->rewriter->builder, 0), NULL);
}

static void end_slot(const Role *role) {
    Value bytes = rewriter_read(role->rewriter, role->bytes);
    Value operands[] = {role->shared->full, role->slot, NULL, bytes, role->by_maps};
    rewriter_build(role->rewriter, OP_ARRIVE, TYPE(NONE), operands, COUNT_OF(operands));
}

/* Once every slot is empty again, no copy is using the maps, and no other block of the cluster will
 * signal this one. */
static void drain_ring(const Role *role) {
    Rewriter *rewriter = role->rewriter;
    Builder *builder = rewriter->builder;
    RingPlace ahead = {
        rewriter_variable(rewriter, rewriter_read(rewriter, role->place.slot), NULL),
        rewriter_variable(rewriter, rewriter_read(rewriter, role->place.phase), NULL), true};
    Value stages = build_i32(builder, rewriter->source->roles->stages);
    Op *loop = build_for(builder, build_i32(builder, 0), stages, build_i32(builder, 1), NULL, 0);
    loop->flags |= FLAG_ROLLED;
    ring_place_take(role->shared, ahead, role->shared->empty, NULL);
    build_terminator(builder, OP_CONTINUE, NULL, 0);
    build_end(builder, loop);
}

static void renew_map(const Role *role, uint32_t number) {
    Rewriter *rewriter = role->rewriter;
    Builder *builder = rewriter->builder;
    Value fits = maps_fit(role->shared, 1u << number);
    rewriter_set(rewriter, role->is_stale[number], build_bool(builder, false));
    rewriter_set(rewriter, role->is_usable[number], fits);
    Op *if_fits = build_if(builder, fits);
    maps_build(role->shared, role->maps, 1u << number);
    build_end(builder, if_fits);
}

static uint32_t late_maps_of(const Plan *plan, const Op *loop) {
    const ValuePlan *span = plan_of(plan, loop);
    uint32_t maps = 0;
    for (uint32_t position = span->position; position < span->end; position++) {
        const Op *op = plan->ops.items[position];
        const TensorMap *map = plan_is_staged(plan, op) ? plan_of(plan, op)->memory->map : NULL;
        maps |= map && map->kind == MAP_BEFORE_LOOP ? 1u << map->number : 0;
    }
    return maps;
}

/* A block may have no work for some views, so maps are built only when a loop is about to use them.
 * That happens during the consumers' epilogue. */
static void renew_maps(const Role *role, const Op *loop) {
    Rewriter *rewriter = role->rewriter;
    Builder *builder = rewriter->builder;
    uint32_t maps = late_maps_of(rewriter->source, loop);
    if (!maps)
        return;
    Value any_is_stale = build_bool(builder, false);
    for (uint32_t rest = maps; rest; rest &= rest - 1)
        any_is_stale = build_binary(builder, OP_OR, any_is_stale,
                                    rewriter_read(rewriter, role->is_stale[log2_exact(rest)]));
    Op *branch = build_if(builder, any_is_stale);
    drain_ring(role);
    for (; maps; maps &= maps - 1)
        renew_map(role, log2_exact(maps));
    build_end(builder, branch);
}

static void outdate_maps(const Role *role, const Op *op) {
    for (uint32_t number = 0; number < MOST_TENSOR_MAPS; number++) {
        if (role->is_stale[number] && role->shared->views[number] == op)
            rewriter_set(role->rewriter, role->is_stale[number], role->shared->by_maps);
    }
}

static void copy_region(Role *role, const Region *region);

static void copy_control(Role *role, const Op *op) {
    Rewriter *rewriter = role->rewriter;
    if (ring_of_loop(rewriter->source, op))
        renew_maps(role, op);
    Op *copy = early_begin_op(rewriter, op);
    for (unsigned index = 0; index < op_region_count(op); index++) {
        rewriter_enter(rewriter, op, copy, index);
        if (ring_of_loop(rewriter->source, op)) {
            role->slot_number = 0;
            begin_slot(role);
        }
        copy_region(role, &op->regions[index]);
    }
    rewriter_end_op(rewriter, op, copy);
}

/* Beside tcgen05 an iteration is short, so the choice is worth making once for the whole loop. */
static bool has_two_versions(const Role *role, const Op *op) {
    const Plan *plan = role->rewriter->source;
    if (!ring_of_loop(plan, op) || !plan->tensor_memory || plan->roles->has_thread_copies ||
        value_is_constant(role->by_maps))
        return false;
    for (uint32_t index = 0; index < op->result_count; index++) {
        const Op *result = op->results[index];
        if (result->type != TYPE_TOKEN && plan_is_early(plan, result, SCOPE_OF_KERNEL))
            return false;
    }
    return true;
}

static void copy_both_versions(Role *role, const Op *loop) {
    Builder *builder = role->rewriter->builder;
    Op *choice = build_if(builder, role->by_maps);
    role->by_maps = build_bool(builder, true);
    copy_control(role, loop);
    build_else(builder, choice);
    role->by_maps = build_bool(builder, false);
    copy_control(role, loop);
    build_end(builder, choice);
    role->by_maps = role->shared->by_maps;
    for (uint32_t index = 0; index < loop->result_count; index++)
        rewriter_alias(role->rewriter, loop->results[index], NULL);
}

static void copy_op(Role *role, const Op *op) {
    const Plan *plan = role->rewriter->source;
    bool is_exit = op->code == OP_CONTINUE || op->code == OP_BREAK;
    if (is_exit && ring_of_loop(plan, region_innermost_loop(op->parent)))
        end_slot(role);
    if (begins_slot(op, &role->slot_number)) {
        end_slot(role);
        begin_slot(role);
    }
    if (op->code == OP_COPY_START && op_is_ring_buffer(op->operands[0]))
        start_copy(role, op);
    else if (has_two_versions(role, op))
        copy_both_versions(role, op);
    else if (op_has(op, TRAIT_REGION) && plan_is_early(plan, op, SCOPE_OF_KERNEL))
        copy_control(role, op);
    else
        early_copy_op(role->rewriter, op);
}

static void copy_region(Role *role, const Region *region) {
    FOR_EACH_OP(op, region) {
        rewriter_move_to(role->rewriter, op);
        if (!plan_of(role->rewriter->source, op)->is_invariant)
            copy_op(role, op);
        outdate_maps(role, op);
    }
}

void build_producer_role(const Shared *shared) {
    Rewriter *rewriter = shared->rewriter;
    Role role = {shared, rewriter, .by_maps = shared->by_maps};
    uint32_t late_maps = maps_of_kind(rewriter->source, MAP_BEFORE_LOOP);
    role.maps = maps_claim(shared, shared->by_maps,
                           maps_of_kind(rewriter->source, MAP_AT_START) | late_maps);
    for (uint32_t maps = late_maps; maps; maps &= maps - 1) {
        Value no = build_bool(rewriter->builder, false);
        role.is_stale[log2_exact(maps)] = rewriter_variable(rewriter, no, NULL);
        role.is_usable[log2_exact(maps)] = rewriter_variable(rewriter, no, NULL);
    }
    /* A new barrier counts as past the phase before its first, so every slot starts empty. */
    role.place = ring_place_declare(rewriter, 1);
    /* The ring must be drained after any `return`, so each becomes a break from this loop. */
    Op *once = build_loop(rewriter->builder, NULL, 0);
    copy_region(&role, &rewriter->source->function->body);
    build_end(rewriter->builder, once);
    drain_ring(&role);
    maps_release(shared, shared->by_maps, role.maps);
}
