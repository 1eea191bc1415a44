/* Takes a planned kernel to the scheduled level: tiles get their buffers, sums their variables, and
 * every copy and product is started and then waited for at once. */
#include "compiler/tile/plan/buffers.h"
#include "compiler/tile/plan/loops.h"
#include "compiler/tile/plan/memory.h"
#include "compiler/tile/plan/products.h"
#include "compiler/tile/plan/roles.h"
#include "compiler/tile/plan/tensor_memory.h"
#include "compiler/tile/schedule/rewriter.h"
#include "compiler/tile/schedule/schedule.h"

/* The accumulators of the innermost loop, by their index. */
typedef struct {
    uint32_t count;
    Value *variables;
    const Op **held; /* the source value that each has at this point, or null */
} Sums;

typedef struct {
    Rewriter rewriter;
    const Plan *plan;
    Value *contents; /* by the number of a buffer: the tile that is read from it */
    Value *tokens;   /* by the id of a staged load */
    Value *in_place; /* by the id of a product, and then the side: an operand kept in registers */
    Sums sums;
} Pass;

static void materialise_region(Pass *pass, const Region *region);

static Value read_buffer(Pass *pass, const Buffer *buffer, Value declared) {
    Rewriter *rewriter = &pass->rewriter;
    Value tile =
        rewriter_build(rewriter, OP_SLOT_READ, buffer->tile->type, (Value[]){declared, NULL}, 2);
    ValuePlan *own = rewriter_plan_of(rewriter, tile);
    own->layout = plan_of(pass->plan, buffer->tile)->layout;
    own->lazy_depth = 1;
    return pass->contents[buffer->number] = tile;
}

static void materialise_load(Pass *pass, const Op *op) {
    Rewriter *rewriter = &pass->rewriter;
    const Buffer *buffer = plan_of(pass->plan, op)->memory->buffer;
    Value declared = rewriter_buffer(rewriter, buffer);
    Value load = rewriter_copy(rewriter, op);
    rewriter_plan_of(rewriter, load)->lazy_depth = 1;
    rewriter_build(rewriter, OP_COPY_START, TYPE(NONE), (Value[]){declared, load, NULL}, 3);
    rewriter_build(rewriter, OP_COPY_COMMIT, TYPE(NONE), NULL, 0);
    pass->tokens[op->id] = rewriter_build(rewriter, OP_COPY_WAIT, TYPE_TOKEN, &declared, 1);
    rewriter_alias(rewriter, op, read_buffer(pass, buffer, declared));
}

/* Puts the operand where its product takes it from, unless it is there already. */
static Value prepare_operand(Pass *pass, const Op *product, int side) {
    Rewriter *rewriter = &pass->rewriter;
    const MmaPlan *mma = plan_of(pass->plan, product)->mma;
    const MmaOperand *operand = &mma->operands[side];
    Value tile = rewriter_value(rewriter, operand->root);
    if (operand->tensor_tile)
        return rewriter_tensor_variable(rewriter, tile->type, operand->tensor_tile, tile);
    Value *kept = &pass->in_place[MOST_MMA_OPERANDS * product->id + side];
    if (operand->stays_in_registers && !*kept) {
        Layout whole = mma_operand_layout(mma, side, &mma->layout, mma->k_bits);
        *kept = rewriter_build(rewriter, OP_RELAYOUT, tile->type, &tile, 1);
        rewriter_plan_of(rewriter, *kept)->layout =
            job_copy(rewriter->job, &whole, 1, sizeof(whole));
    }
    const Buffer *buffer = operand->buffer;
    if (!buffer || !buffer->is_placed)
        return *kept ? *kept : tile;
    if (pass->contents[buffer->number])
        return pass->contents[buffer->number];
    Value declared = rewriter_buffer(rewriter, buffer);
    rewriter_build(rewriter, OP_SLOT_WRITE, TYPE(NONE), (Value[]){declared, tile}, 2);
    return read_buffer(pass, buffer, declared);
}

/* Makes the accumulator hold this value. */
static Value load_accumulator(Pass *pass, const Accumulator *accumulator, const Op *value) {
    Value variable = pass->sums.variables[accumulator->index];
    if (pass->sums.held[accumulator->index] != value)
        rewriter_set(&pass->rewriter, variable, rewriter_value(&pass->rewriter, value));
    pass->sums.held[accumulator->index] = value;
    return variable;
}

/* If so, its accumulator operand is a read of the variable that it adds to. */
static bool inherits_sums(const Plan *plan, const Op *op) {
    const TensorTile *sums = plan_of(plan, op)->mma->sums;
    const Op *initial = op->operands[2];
    return sums && initial->code == OP_MMA && plan_of(plan, initial)->mma->sums == sums;
}

static void start_product(Pass *pass, const Op *op, Value *operands) {
    Rewriter *rewriter = &pass->rewriter;
    const ValuePlan *own = plan_of(pass->plan, op);
    const Op *initial = op->operands[2];
    bool overwrites = value_is_constant(initial) && initial->immediate == 0;
    if (own->accumulator)
        operands[2] = load_accumulator(pass, own->accumulator, initial);
    else if (inherits_sums(pass->plan, op))
        operands[2] = operands[2]->operands[0];
    else if (own->mma->sums)
        operands[2] = rewriter_tensor_variable(rewriter, op->type, own->mma->sums,
                                               overwrites ? NULL : operands[2]);
    else
        operands[2] = rewriter_variable(rewriter, operands[2], &own->mma->layout);
    Value start = rewriter_build(rewriter, OP_PRODUCT_START, TYPE(NONE), operands, TURN_SLOT + 1);
    start->flags = op->flags;
    start->immediate = overwrites;
    rewriter_plan_of(rewriter, start)->mma = own->mma;
    rewriter_build(rewriter, OP_PRODUCT_WAIT, TYPE(NONE), NULL, 0);
    rewriter_get(rewriter, op, operands[2]);
    if (own->accumulator)
        pass->sums.held[own->accumulator->index] = op;
}

/* A softmax has its scale long before its last weight. So the sums are rescaled beside its math, if
 * a piece of them fits the registers too. */
static bool sets_sums_first(const Plan *plan, const MmaPlan *mma) {
    if (!mma->operands[0].tensor_tile || !plan->roles)
        return false;
    uint32_t needed = plan->tile_registers + plan->spare_registers + (1u << PIECE_BITS);
    return needed <= roles_consumer_registers(plan, plan->roles->blocks);
}

static void materialise_product(Pass *pass, const Op *op) {
    Rewriter *rewriter = &pass->rewriter;
    const MmaPlan *mma = plan_of(pass->plan, op)->mma;
    Value operands[TURN_SLOT + 1] = {[2] = rewriter_value(rewriter, op->operands[2])};
    const Accumulator *accumulator = plan_of(pass->plan, op)->accumulator;
    if (accumulator && sets_sums_first(pass->plan, mma))
        load_accumulator(pass, accumulator, op->operands[2]);
    for (int side = 0; side < mma->operand_count; side++)
        operands[mma_operand_slot(side)] = prepare_operand(pass, op, side);
    if (mma_is_asynchronous(mma)) {
        start_product(pass, op, operands);
        return;
    }
    Value product = rewriter_build(rewriter, OP_PRODUCT, op->type, operands, 5);
    product->flags = op->flags;
    rewriter_define(rewriter, op, product);
}

/* Values that accumulators hold are read from them. If nothing needs that, the sweep drops the
 * read, and with it the place that the value had among those that control passes on. */
static void read_accumulators(Pass *pass, const Value *values, uint32_t count) {
    for (uint32_t index = 0; index < count; index++) {
        const Accumulator *accumulator = plan_of(pass->plan, values[index])->accumulator;
        if (!accumulator)
            continue;
        rewriter_get(&pass->rewriter, values[index], pass->sums.variables[accumulator->index]);
        pass->sums.held[accumulator->index] = values[index];
    }
}

static void materialise_terminator(Pass *pass, const Op *op) {
    Flow flow = op_flow(op);
    for (uint32_t index = 0; index < flow.count; index++) {
        const Accumulator *accumulator = plan_of(pass->plan, flow.targets[index])->accumulator;
        if (accumulator)
            load_accumulator(pass, accumulator, flow.sources[index]);
    }
    rewriter_copy(&pass->rewriter, op);
}

static const Op **copy_held(const Pass *pass) {
    const Op **held = SCRATCH_ARRAY(pass->plan->job, const Op *, pass->sums.count);
    for (uint32_t index = 0; index < pass->sums.count; index++)
        held[index] = pass->sums.held[index];
    return held;
}

static void materialise_if(Pass *pass, const Op *op) {
    const Op **after[2] = {copy_held(pass), copy_held(pass)};
    Op *copy = rewriter_begin_op(&pass->rewriter, op);
    for (unsigned index = 0; index < 2; index++) {
        pass->sums.held = after[index];
        rewriter_enter(&pass->rewriter, op, copy, index);
        materialise_region(pass, &op->regions[index]);
        after[index] = pass->sums.held;
    }
    rewriter_end_op(&pass->rewriter, op, copy);
    bool yields[2] = {op->regions[0].last->code == OP_YIELD, op->regions[1].last->code == OP_YIELD};
    pass->sums.held = after[yields[1]];
    for (uint32_t index = 0; yields[0] && yields[1] && index < pass->sums.count; index++) {
        if (after[0][index] != after[1][index])
            pass->sums.held[index] = NULL;
    }
    read_accumulators(pass, op->results, op->result_count);
}

static Sums declare_accumulators(Pass *pass, const Op *op) {
    const LoopPlan *loop = plan_of(pass->plan, op)->loop;
    Job *job = pass->plan->job;
    uint32_t count = loop->accumulators.count;
    Sums sums = {count, SCRATCH_ARRAY(job, Value, count), SCRATCH_ARRAY(job, const Op *, count)};
    for (uint32_t index = 0; index < count; index++) {
        const Accumulator *accumulator = loop->accumulators.items[index];
        Value initial = rewriter_value(&pass->rewriter, op_flow(op).sources[accumulator->number]);
        const TensorTile *tile = accumulator->tensor_tile;
        sums.variables[index] =
            tile ? rewriter_tensor_variable(&pass->rewriter, initial->type, tile, initial)
                 : rewriter_variable(&pass->rewriter, initial, accumulator->layout);
    }
    return sums;
}

static void materialise_loop(Pass *pass, const Op *op) {
    const LoopPlan *loop = plan_of(pass->plan, op)->loop;
    for (uint32_t index = 0; index < loop->products.count; index++) {
        const Op *product = loop->products.items[index];
        const MmaPlan *mma = plan_of(pass->plan, product)->mma;
        for (int side = 0; side < mma->operand_count; side++) {
            if (mma->operands[side].prepared_before == op)
                prepare_operand(pass, product, side);
        }
    }
    Sums outer = pass->sums;
    pass->sums = declare_accumulators(pass, op);
    Op *copy = rewriter_begin_op(&pass->rewriter, op);
    rewriter_enter(&pass->rewriter, op, copy, 0);
    rewriter_move_to(&pass->rewriter, op->regions->first);
    read_accumulators(pass, loop_carried(op), loop_carried_count(op));
    materialise_region(pass, op->regions);
    rewriter_end_op(&pass->rewriter, op, copy);
    read_accumulators(pass, op->results, op->result_count);
    pass->sums = outer;
}

static void materialise_op(Pass *pass, const Op *op) {
    Rewriter *rewriter = &pass->rewriter;
    if (plan_is_staged(pass->plan, op)) {
        materialise_load(pass, op);
    } else if (op->code == OP_TOKEN_AFTER && plan_is_staged(pass->plan, op->operands[0])) {
        rewriter_alias(rewriter, op, pass->tokens[op->operands[0]->id]);
    } else if (op->code == OP_MMA) {
        materialise_product(pass, op);
    } else if (op->code == OP_IF) {
        materialise_if(pass, op);
    } else if (op_is_loop(op)) {
        materialise_loop(pass, op);
    } else if (op_has(op, TRAIT_TERMINATOR)) {
        materialise_terminator(pass, op);
    } else if (op_has(op, TRAIT_REGION)) {
        Op *copy = rewriter_begin_op(rewriter, op);
        rewriter_enter(rewriter, op, copy, 0);
        materialise_region(pass, op->regions);
        rewriter_end_op(rewriter, op, copy);
    } else {
        rewriter_copy(rewriter, op);
    }
}

static void materialise_region(Pass *pass, const Region *region) {
    FOR_EACH_OP(op, region) {
        rewriter_move_to(&pass->rewriter, op);
        materialise_op(pass, op);
    }
}

void schedule_materialise(Plan *plan, Module *module, Function *kernel) {
    kernel->signature.level = LEVEL_SCHEDULED;
    /* Only products and staged loads need anything spelled out. */
    if (!plan->has_product && !plan->buffers.count)
        return;
    Job *job = plan->job;
    uint32_t count = plan->function->value_count;
    Pass pass = {rewriter_begin(plan, module, kernel), plan,
                 SCRATCH_ARRAY(job, Value, plan->buffers.count), SCRATCH_ARRAY(job, Value, count),
                 SCRATCH_ARRAY(job, Value, MOST_MMA_OPERANDS * (size_t)count)};
    materialise_region(&pass, &plan->function->body);
    rewriter_finish(&pass.rewriter, plan);
}
