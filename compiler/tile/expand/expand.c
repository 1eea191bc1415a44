/* Sets up the machine kernel, and expands the scheduled one into it. */
#include "compiler/tile/expand/expand.h"

#include "compiler/machine/machine.h"
#include "compiler/tile/expand/ops.h"
#include "compiler/tile/expand/tensor_memory.h"
#include "compiler/tile/expand/tiles.h"

static void lower_parameters(Lowering *lowering) {
    const Region *body = &lowering->plan->function->body;
    Type *types = JOB_ARRAY(lowering->job, Type, body->argument_count);
    for (uint32_t index = 0; index < body->argument_count; index++)
        types[index] = type_element(body->arguments[index]->type);
    Value *arguments = builder_add_parameters(lowering->builder, types, body->argument_count);
    for (uint32_t index = 0; index < body->argument_count; index++) {
        Value value =
            build_bitcast(lowering->builder, machine_type(types[index]), arguments[index]);
        tile_define_scalar(lowering, body->arguments[index], value);
    }
}

void tile_expand(const Plan *plan, Module *module, Function *kernel) {
    Job *job = plan->job;
    kernel->body = (Region){0};
    kernel->value_count = 0;
    Signature *signature = &kernel->signature;
    signature->level = LEVEL_MACHINE;
    signature->block[0] = 1u << plan->thread_bits;
    signature->block[1] = signature->block[2] = 1;
    signature->minimum_blocks = plan_minimum_blocks(plan);
    signature->registers = plan_most_registers(plan);
    signature->cluster_blocks = plan->limits.cluster_bits ? 1u << plan->limits.cluster_bits : 0;
    if (plan->roles) {
        signature->block[0] += 1u << PRODUCER_THREAD_BITS;
        signature->block[0] += (uint32_t)plan->roles->has_issuer << LANE_BITS;
        /* The count of registers, which must not change, already makes room for the blocks. */
        signature->registers = roles_launch_registers(plan, plan->roles->blocks);
        signature->minimum_blocks = 1;
    }

    Lowering lowering = {job, plan, builder_create(job, module, kernel)};
    machine_attach(lowering.builder);
    lowering.states = SCRATCH_ARRAY(job, ValueState, plan->function->value_count);
    lowering.op = plan->function->body.first;
    lower_parameters(&lowering);
    host_maps_declare(&lowering);
    lowering.thread_id = build_nullary(lowering.builder, OP_THREAD_ID, TYPE(I32), 0);
    allocas_reserve(&lowering);
    if (!plan->roles)
        tensor_memory_reserve(&lowering);
    lower_region(&lowering, &plan->function->body);
    storage_finish(&lowering);
}
