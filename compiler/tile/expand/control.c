/* Lowers branches and loops. Control flow is alike in all threads of a block.
 *
 * Where paths join, a tile travels in its own layout: as machine values if it fits in registers,
 * and otherwise in a piece of scratch memory that every path writes. Tokens take no values. */
#include "compiler/tile/expand/hazards.h"
#include "compiler/tile/expand/ops.h"
#include "compiler/tile/expand/tensor_memory.h"
#include "compiler/tile/expand/tiles.h"
#include "compiler/tile/expand/words.h"
#include "compiler/tile/fit/strips.h"

typedef LIST(Value) Values;

typedef enum { PASS_NOTHING, PASS_REGISTERS, PASS_SCRATCH } Passing;

static const Layout *layout_of(const Lowering *lowering, const Op *value) {
    return plan_of(lowering->plan, value)->layout;
}

static Passing passing_of(const Lowering *lowering, const Op *target) {
    if (target->type == TYPE_TOKEN)
        return PASS_NOTHING;
    if (target->type->kind != KIND_TILE && target->type->kind != KIND_SCALAR)
        tensor_definition(lowering->job, target);
    return plan_chunk_bits(lowering->plan, layout_of(lowering, target)) ? PASS_SCRATCH
                                                                        : PASS_REGISTERS;
}

static Copy scratch_copy(const Lowering *lowering, const Op *target, uint32_t offset) {
    return (Copy){.residence = IN_SCRATCH,
                  .is_whole = true,
                  .slice = slice_of(layout_of(lowering, target)),
                  .offset = offset};
}

static void reserve(Lowering *lowering, const Op *owner, const Value *targets, uint32_t count) {
    for (uint32_t number = 0; number < count; number++) {
        const Op *target = targets[number];
        if (passing_of(lowering, target) != PASS_SCRATCH)
            continue;
        const Op *last = owner->code == OP_FOR ? owner->results[number] : target;
        uint32_t last_use =
            larger(plan_of(lowering->plan, owner)->end, plan_of(lowering->plan, last)->last_use);
        uint32_t offset =
            tile_take_scratch(lowering, target, layout_of(lowering, target), last_use);
        state_of(lowering, target)->scratch_offset = state_of(lowering, last)->scratch_offset =
            offset;
    }
}

/* Writes a tile, or else a copy, to scratch memory. */
static void fill(Lowering *lowering, const Copy *to, Type type, const Op *tile, const Copy *from) {
    Chunks chunks;
    chunks_begin(lowering, &chunks, &to->slice.layout);
    const Value *values = tile ? tile_get(lowering, tile, &chunks.slice)
                               : copy_read_local(lowering, from, type, &chunks.slice);
    scratch_write(lowering, to, type, &chunks.slice, values);
    chunks_end(lowering, &chunks, NULL);
}

static void add_registers(Lowering *lowering, Values *list, const Op *source, const Op *target) {
    Slice whole = slice_of(layout_of(lowering, target));
    const Value *words =
        pack_tile(lowering, target->type, &whole.layout, tile_get(lowering, source, &whole));
    for (uint32_t index = 0; index < packed_count(target->type, &whole.layout); index++)
        LIST_PUSH(lowering->job, *list, words[index]);
}

/* The next iteration's tiles may be made from this iteration's, so none is overwritten before all
 * are made.
 */
static Values send(Lowering *lowering, Flow flow, bool is_next_iteration) {
    const Value *sources = flow.sources;
    const Value *targets = flow.targets;
    uint32_t count = flow.count;
    Values list = {0};
    Copy *staged = JOB_ARRAY(lowering->job, Copy, is_next_iteration ? count : 0);
    for (uint32_t number = 0; number < count; number++) {
        const Op *target = targets[number];
        Passing passing = passing_of(lowering, target);
        if (passing == PASS_REGISTERS)
            add_registers(lowering, &list, sources[number], target);
        if (passing != PASS_SCRATCH || sources[number] == target)
            continue;
        Copy to = scratch_copy(lowering, target, state_of(lowering, target)->scratch_offset);
        if (is_next_iteration) {
            to.offset = tile_take_scratch(lowering, target, &to.slice.layout, 0);
            staged[number] = to;
        }
        fill(lowering, &to, machine_type(target->type), sources[number], NULL);
    }
    for (uint32_t number = 0; is_next_iteration && number < count; number++) {
        const Op *target = targets[number];
        if (staged[number].residence != IN_SCRATCH)
            continue;
        Copy to = scratch_copy(lowering, target, state_of(lowering, target)->scratch_offset);
        fill(lowering, &to, machine_type(target->type), NULL, &staged[number]);
    }
    return list;
}

static void receive(Lowering *lowering, const Value *targets, uint32_t count, const Value *values) {
    for (uint32_t number = 0; number < count; number++) {
        const Op *target = targets[number];
        Passing passing = passing_of(lowering, target);
        tile_forget(lowering, target);
        if (target->type == TYPE_TOKEN)
            announce(lowering, (Hazard){HAZARD_UNKNOWN_ACCESSES, .op = target,
                                        .traits = facts_of(lowering->plan, target)->token});
        if (passing == PASS_SCRATCH)
            tile_add_copy(
                lowering, target,
                scratch_copy(lowering, target, state_of(lowering, target)->scratch_offset));
        if (passing != PASS_REGISTERS)
            continue;
        const Layout *layout = layout_of(lowering, target);
        tile_define_whole(lowering, target, layout,
                          unpack_tile(lowering, target->type, layout, values));
        values += packed_count(target->type, layout);
    }
}

/* Result types are spelled out, since no path may reach the op's end to show them. */
static void finish(Lowering *lowering, const Op *op, Op *machine) {
    LIST(Type) types = {0};
    for (uint32_t number = 0; op->code != OP_FOR && number < op->result_count; number++) {
        const Op *result = op->results[number];
        if (passing_of(lowering, result) != PASS_REGISTERS)
            continue;
        const Layout *layout = layout_of(lowering, result);
        for (uint32_t index = 0; index < packed_count(result->type, layout); index++)
            LIST_PUSH(lowering->job, types, packed_type(result->type, layout));
    }
    if (op->code != OP_FOR)
        builder_set_results(lowering->builder, machine, types.items, types.count);
    const Value *values = build_end(lowering->builder, machine);
    lowering->position = plan_of(lowering->plan, op)->end;
    receive(lowering, op->results, op->result_count, values);
}

void lower_if(Lowering *lowering, const Op *op) {
    reserve(lowering, op, op->results, op->result_count);
    Op *branch = build_if(lowering->builder, tile_scalar(lowering, op->operands[0]));
    lower_region(lowering, &op->regions[0]);
    build_else(lowering->builder, branch);
    lower_region(lowering, &op->regions[1]);
    finish(lowering, op, branch);
}

static Op *begin_loop(Lowering *lowering, const Op *op, const Values *initial) {
    if (op->code == OP_LOOP)
        return build_loop(lowering->builder, initial->items, initial->count);
    Op *loop = build_for(lowering->builder, tile_scalar(lowering, op->operands[0]),
                         tile_scalar(lowering, op->operands[1]),
                         tile_scalar(lowering, op->operands[2]), initial->items, initial->count);
    tile_define_scalar(lowering, op->regions->arguments[0], loop->regions->arguments[0]);
    return loop;
}

void lower_loop(Lowering *lowering, const Op *op) {
    const LoopPlan *plan = plan_of(lowering->plan, op)->loop;
    Flow flow = op_flow(op);
    reserve(lowering, op, flow.targets, flow.count);
    if (op->code == OP_LOOP)
        reserve(lowering, op, op->results, op->result_count);
    Values initial = send(lowering, flow, false);
    if (lowering->is_producer && plan && plan->ring)
        prepare_gathers(lowering, op);
    else if (lowering->plan->roles && plan && plan->ring)
        announce_fixed_reads(lowering, op);
    if (lowering->plan->tensor_memory)
        announce_loop_of_products(lowering, op);
    Op *loop = begin_loop(lowering, op, &initial);
    loop->flags = op->flags | (plan && plan->is_rolled ? FLAG_ROLLED : 0);
    receive(lowering, flow.targets, flow.count, loop_carried(loop));
    lower_region(lowering, op->regions);
    finish(lowering, op, loop);
}

void lower_terminator(Lowering *lowering, const Op *op) {
    if (op->code == OP_RETURN)
        allocas_release(lowering);
    /* With roles, the kernel's last return is the producer's too. */
    if (op->code == OP_RETURN && (op->parent->owner || !lowering->plan->roles))
        tensor_memory_release(lowering);
    /* A counted loop's results are its carried values, in the same memory. */
    bool overwrites = op->code == OP_CONTINUE ||
                      (op->code == OP_BREAK && region_innermost_loop(op->parent)->code == OP_FOR);
    Values values = send(lowering, op_flow(op), overwrites);
    build_terminator(lowering->builder, op->code, values.items, values.count);
}
