/* Sends each scheduled op to its expansion, and expands those too small for a file of their own. */
#include "compiler/tile/expand/ops.h"

#include "compiler/machine/machine.h"
#include "compiler/tile/expand/hazards.h"
#include "compiler/tile/expand/tiles.h"

#define FIRST_DEPENDENT_LAUNCH_SM 90

/* A cluster stands for one block of the kernel's grid. Its blocks lie along the first axis. */
static Value place_in_grid(Lowering *lowering, const Op *op) {
    Builder *builder = lowering->builder;
    if (op->code == OP_CLUSTER_RANK) {
        Value shifted =
            build_immediate(builder, OP_SHR, FLAG_UNSIGNED, cluster_rank(lowering), op->immediate);
        return build_immediate(builder, OP_AND, 0, shifted, 1);
    }
    if (!lowering->plan->limits.cluster_bits || op->immediate)
        return build_nullary(builder, op->code, TYPE(I32), op->immediate);
    const char *text =
        op->code == OP_BLOCK_ID ? "mov.u32 $0, %clusterid.x" : "mov.u32 $0, %nclusterid.x";
    return build_instruction(builder, text, TYPE(I32), NULL, 0);
}

static void lower_pure(Lowering *lowering, const Op *op) {
    const Plan *plan = lowering->plan;
    Range range = facts_of(plan, op)->range;
    tile_forget(lowering, op);
    if (op->type->kind != KIND_TILE && op->type->kind != KIND_SCALAR)
        return;
    /* A tile with one value throughout is kept as that scalar. */
    if (op->code == OP_CONSTANT || (type_is_integer(op->type) && range.low == range.high)) {
        uint64_t bits = op->code == OP_CONSTANT ? op->immediate : (uint64_t)range.low;
        tile_define_scalar(lowering, op,
                           build_constant(lowering->builder, machine_type(op->type), bits));
        return;
    }
    if (op_only_rearranges(op) && tile_scalar(lowering, op->operands[0])) {
        tile_define_scalar(lowering, op, tile_scalar(lowering, op->operands[0]));
        return;
    }
    if (op->code == OP_BLOCK_ID || op->code == OP_GRID_SIZE || op->code == OP_CLUSTER_RANK) {
        Value value = place_in_grid(lowering, op);
        tile_define_scalar(lowering, op, build_convert(lowering->builder, op->type, 0, value));
        return;
    }
    if (plan_is_lazy(plan, op))
        return;
    const Layout *layout = plan_of(plan, op)->layout;
    Copy *copy = tile_define(lowering, op, layout, plan_chunk_bits(lowering->plan, layout) != 0);
    Chunks chunks;
    chunks_begin(lowering, &chunks, layout);
    tile_put(lowering, op, copy, &chunks.slice, compute_elements(lowering, op, &chunks.slice));
    chunks_end(lowering, &chunks, NULL);
}

/* Before Hopper no launch overlaps the one before it, so there is nothing to wait for or start. */
static void lower_ordering(Lowering *lowering, const Op *op) {
    announce_access(lowering, op, op->operands[0], NULL);
    if (op->code == OP_ALIAS_FENCE)
        add_instruction(lowering, "fence.proxy.alias", 75);
    else if (lowering->job->target->sm >= FIRST_DEPENDENT_LAUNCH_SM)
        add_instruction(lowering,
                        op->code == OP_WAIT_FOR_PRIOR_GRID ? "griddepcontrol.wait"
                                                           : "griddepcontrol.launch_dependents",
                        78);
}

typedef void Expansion(Lowering *lowering, const Op *op);

static void lower_declaration(Lowering *lowering, const Op *op) {
    (void)lowering;
    (void)op;
}

static void lower_barrier(Lowering *lowering, const Op *op) {
    (void)op;
    add_barrier(lowering);
}

static void lower_product_start(Lowering *lowering, const Op *op) {
    (lowering->plan->tensor_memory ? lower_tensor_product : lower_warpgroup_product)(lowering, op);
}

static void lower_product_wait(Lowering *lowering, const Op *op) {
    (lowering->plan->tensor_memory ? lower_tensor_wait : lower_warpgroup_wait)(lowering, op);
}

static Expansion *const scheduled_ops[OP_COUNT] = {
    [OP_BUFFER] = lower_declaration,
    [OP_NEXT_SLOT] = lower_next_slot,
    [OP_COPY_START] = lower_copy_start,
    [OP_COPY_COMMIT] = lower_copy_commit,
    [OP_COPY_WAIT] = lower_copy_wait,
    [OP_SLOT_WRITE] = lower_slot_write,
    [OP_SLOT_READ] = lower_slot_read,
    [OP_SIGNAL] = lower_declaration,
    [OP_ROLES] = lower_roles,
    [OP_WAIT] = lower_signal_wait,
    [OP_ARRIVE] = lower_arrive,
    [OP_MAP_FITS] = lower_map_fits,
    [OP_MAPS_CLAIM] = lower_maps_claim,
    [OP_TENSOR_MAP] = lower_tensor_map,
    [OP_MAPS_ACQUIRE] = lower_maps_acquire,
    [OP_MAPS_RELEASE] = lower_maps_release,
    [OP_TENSOR_COPY] = lower_tensor_copy,
    [OP_TENSOR_STORE] = lower_tensor_store,
    [OP_STORE_WAIT] = lower_store_wait,
    [OP_PRODUCT] = lower_product,
    [OP_PRODUCT_START] = lower_product_start,
    [OP_PASS_TURN] = lower_pass_turn,
    [OP_PRODUCT_WAIT] = lower_product_wait,
    [OP_VARIABLE] = lower_variable_op,
    [OP_TENSOR_VARIABLE] = lower_tensor_variable_op,
    [OP_SUMS_ARRIVE] = lower_sums_arrive,
    [OP_SUMS_WAIT] = lower_sums_wait,
    [OP_GET] = lower_variable_op,
    [OP_SET] = lower_variable_op,
    [OP_BARRIER] = lower_barrier,
};

static void lower_other(Lowering *lowering, const Op *op) {
    /* Such a load only names elements, for a copy_start or for a producer's requests. */
    if (op_is_load(op) && plan_is_lazy(lowering->plan, op))
        return;
    if (scheduled_ops[op->code])
        scheduled_ops[op->code](lowering, op);
    else if (op_accesses_memory(op))
        lower_tile_access(lowering, op);
    else if (op_has(op, TRAIT_TERMINATOR))
        lower_terminator(lowering, op);
    else if (op_is_pure(op))
        lower_pure(lowering, op);
    else
        job_fail(lowering->job, COMPILE_UNSUPPORTED, op->location,
                 "%s cannot be used at the tile level", op_name(op));
}

void lower_op(Lowering *lowering, const Op *op) {
    lowering->builder->location = op->location;
    lowering->position = plan_of(lowering->plan, op)->position;
    lowering->op = op;
    switch (op->code) {
    case OP_GLOBAL:
        tile_define_scalar(lowering, op, build_global(lowering->builder, TYPE(I64), op->global));
        break;
    case OP_TENSOR_EXTENT:
    case OP_VIEW_EXTENT:
        tile_define_scalar(lowering, op, view_extent(lowering, op));
        break;
    case OP_TOKEN:
    case OP_TOKEN_AFTER:
        announce(lowering, (Hazard){HAZARD_JOIN, .op = op});
        break;
    case OP_WAIT_FOR_PRIOR_GRID:
    case OP_START_NEXT_GRID:
    case OP_ALIAS_FENCE:
        lower_ordering(lowering, op);
        break;
    case OP_ALLOCA:
        /* Parts this life of the memory from its last. */
        if (plan_of(lowering->plan, op)->loop_depth)
            add_barrier(lowering);
        break;
    case OP_REDUCE:
        lower_reduce(lowering, op);
        break;
    case OP_SCAN:
        lower_scan(lowering, op);
        break;
    case OP_MAP:
    case OP_ASSEMBLY:
        lower_map(lowering, op);
        break;
    case OP_GATHER:
        lower_gather(lowering, op);
        break;
    case OP_HISTOGRAM:
        lower_histogram(lowering, op);
        break;
    case OP_IF:
        lower_if(lowering, op);
        break;
    case OP_FOR:
    case OP_LOOP:
        lower_loop(lowering, op);
        break;
    case OP_PRINT:
        lower_print(lowering, op);
        break;
    case OP_ASSERT:
        lower_assert(lowering, op);
        break;
    default:
        lower_other(lowering, op);
    }
}

void lower_region(Lowering *lowering, const Region *region) {
    FOR_EACH_OP(op, region) {
        lower_op(lowering, op);
    }
}
