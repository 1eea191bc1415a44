/* The steps from the expr level to the tile level. plan.h explains the model. */
#include "compiler/expr/expr.h"
#include "compiler/expr/plan.h"
#include "compiler/simplify/simplify.h"

/* A declared alignment becomes a promise about the pointer, which is what vectorising goes by. */
static void promise_alignments(Lowering *lowering) {
    const Function *source = lowering->rebuild->source;
    for (uint32_t index = 0; index < source->body.argument_count; index++) {
        Value *pointer = &lowering->rebuild->map[source->body.arguments[index]->id];
        uint32_t alignment = source->signature.parameters[index].alignment_bytes;
        if (alignment > 1)
            *pointer = build_op(lowering->builder, &(Op){.code = OP_ASSUME_DIVISIBLE,
                                                         .type = (*pointer)->type,
                                                         .operands = pointer,
                                                         .operand_count = 1,
                                                         .immediate = alignment});
    }
}

static bool uses_program_id(const Function *kernel) {
    FOR_EACH_OP(op, &kernel->body) {
        if (op->code == OP_BLOCK_ID)
            return true;
    }
    return false;
}

void expr_lower(Job *job, Module *module, Function *kernel) {
    Lowering lowering = {.job = job};
    lowering.has_own_grid = !uses_program_id(kernel);
    lowering.rebuild = rebuild_begin(job, module, kernel, NULL, NULL);
    lowering.builder = lowering.rebuild->builder;
    kernel->signature.level = LEVEL_TILE;
    /* Sizes are compared as values, so they are folded and merged at every optimisation level. */
    lowering.builder->optimise = true;
    lowering.builder->fold = simplify_op;
    rebuild_parameters(lowering.rebuild);
    promise_alignments(&lowering);

    expr_find_shapes(&lowering);
    expr_plan_stages(&lowering);
    expr_find_overlaps(&lowering);
    for (uint32_t index = 0; index < lowering.stages.count; index++) {
        expr_schedule(&lowering, lowering.stages.items[index]);
        expr_list_tilings(&lowering, lowering.stages.items[index]);
    }
    expr_check_hazards(&lowering);
    for (uint32_t index = 0; index < lowering.stages.count; index++)
        expr_settle_tilings(&lowering, lowering.stages.items[index]);

    lowering.token = build_nullary(lowering.builder, OP_TOKEN, TYPE_TOKEN, 0);
    for (uint32_t index = 0; index < lowering.stages.count; index++)
        expr_emit_stage(&lowering, lowering.stages.items[index]);
    build_terminator(lowering.builder, OP_RETURN, NULL, 0);
    if (lowering.has_own_grid) {
        kernel->signature.grid[0] = expr_describe_grid(&lowering);
        kernel->signature.grid[1] = "1";
        kernel->signature.grid[2] = "1";
    }
}
