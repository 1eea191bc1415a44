/* Lowers matrix products to Hopper's wgmma.
 *
 * The instruction reads shared memory through descriptors and updates its accumulators in place,
 * in the background. They are therefore variables, which nothing else may touch until a wait. */
#include "compiler/tile/expand/descriptors.h"
#include "compiler/tile/expand/hazards.h"
#include "compiler/tile/expand/ops.h"
#include "compiler/tile/expand/products.h"
#include "compiler/tile/expand/tiles.h"
#include "compiler/tile/expand/words.h"
#include "compiler/tile/fit/strips.h"

#define WGMMA_VERSION 80

/* How one operand reaches the instruction. */
typedef struct {
    const MmaOperand *operand;
    Descriptor descriptor;
    Layout layout; /* for an operand in registers */
    const Value *elements;
    const Value *variables; /* or else its words, where a variable holds it */
} Feed;

static Feed open_feed(Lowering *lowering, const Op *op, int side) {
    const MmaPlan *mma = plan_of(lowering->plan, op)->mma;
    Feed feed = {&mma->operands[side]};
    if (feed.operand->described) {
        feed.descriptor = descriptor_of(lowering, op, side, true);
        return feed;
    }
    Slice whole = {mma_operand_layout(mma, side, &mma->layout, mma->k_bits)};
    feed.layout = whole.layout;
    if (op->operands[side]->code == OP_VARIABLE)
        feed.variables = state_of(lowering, op->operands[side])->variables;
    else
        feed.elements = tile_get(lowering, op->operands[side], &whole);
    return feed;
}

/* Appends the operand's inputs for one instruction: a descriptor, or four words. */
static uint32_t add_inputs(Lowering *lowering, const MmaPlan *mma, const Feed *feed,
                           uint32_t result_index, uint32_t k, Value *inputs) {
    const MmaOperand *operand = feed->operand;
    uint32_t index =
        bitmap_apply(&operand->from_result, result_index) | bitmap_apply(&operand->from_k, k);
    if (feed->variables) {
        uint32_t first = layout_register_of(&feed->layout, index) >> mma->shape->word_bits;
        memcpy(inputs, feed->variables + first, 4 * sizeof(Value));
        return 4;
    }
    if (feed->elements) {
        const Value *first = feed->elements + layout_register_of(&feed->layout, index);
        uint32_t count = words_from_elements(lowering, first[0]->type, first,
                                             4u << mma->shape->word_bits, inputs);
        /* A constant or a repeated word would get its register only beside the instruction, after
         * the fence. */
        for (uint32_t word = count; word-- > 0;) {
            bool is_repeated = false;
            for (uint32_t other = 0; other < word; other++)
                is_repeated |= inputs[other] == inputs[word];
            if (is_repeated || value_is_constant(inputs[word]))
                inputs[word] = build_unary(lowering->builder, OP_VARIABLE, inputs[word]);
        }
        return count;
    }
    inputs[0] = descriptor_at(lowering, &feed->descriptor, index);
    return 1;
}

/* The last input says whether to add to the accumulators or to overwrite them. */
static const char *instruction_template(Job *job, const Op *op, const MmaPlan *mma, int column_bits,
                                        uint32_t words) {
    bool is_left_described = mma->operands[0].described;
    Text text = {0};
    text_format(job, &text, "wgmma.mma_async.sync.aligned.m64n%uk%u%s.%s.%s.%s ", 1u << column_bits,
                1u << mma->step_bits, product_saturation(op), product_type_name(op, 2),
                product_type_name(op, 0), product_type_name(op, 1));
    product_add_registers(job, &text, 0, words, "$");
    text_add(job, &text, ", ");
    if (is_left_described)
        text_format(job, &text, "$r%u", words);
    else
        product_add_registers(job, &text, words, 4, "$r");
    uint32_t next = words + (is_left_described ? 1 : 4);
    text_format(job, &text, ", $r%u, $%u%s", next, next + 1,
                type_is_float(op->operands[2]->type) ? ", 1, 1" : "");
    for (int side = !is_left_described; mma->shape->word_bits == 1 && side < 2; side++)
        text_format(job, &text, ", %d", !mma->operands[side].is_k_major);
    return text.data;
}

static void wait_for_products(Lowering *lowering, int still_running) {
    add_instruction(lowering,
                    job_format(lowering->job, "wgmma.wait_group.sync.aligned %d", still_running),
                    WGMMA_VERSION);
}

/* The part of a product that one commit covers: some registers' sums over some of K. */
typedef struct {
    const Op *op;
    const Feed *feeds;
    const Value *variables;
    uint32_t first_register;
    int register_bits;
    uint32_t first_k;
    int k_bits;
    bool starts_at_zero;
} Batch;

typedef LIST(PtxRequest) Instructions;

static Instructions list_instructions(Lowering *lowering, const Batch *batch) {
    const Op *op = batch->op;
    const MmaPlan *mma = plan_of(lowering->plan, op)->mma;
    int own_bits =
        __builtin_popcount(layout_register_mask(&mma->layout) & field_mask(mma->columns));
    own_bits = smaller(own_bits, batch->register_bits - 1);
    uint32_t elements = 2u << own_bits;
    uint32_t words = elements * type_bits(op->operands[2]->type) / 32;
    const char *template = instruction_template(lowering->job, op, mma, own_bits + 2, words);
    Instructions instructions = {0};
    for (uint32_t step = 0; step < 1u << batch->k_bits; step += 1u << mma->step_bits) {
        for (uint32_t block = 0; block < (1u << batch->register_bits) / elements; block++) {
            uint32_t index =
                layout_index_of(&mma->layout, batch->first_register + block * elements);
            Value *inputs = new_values(lowering, words + 6);
            uint32_t count = 0;
            for (; count < words; count++)
                inputs[count] = batch->variables[block * words + count];
            for (int side = 0; side < 2; side++)
                count += add_inputs(lowering, mma, &batch->feeds[side], index,
                                    batch->first_k + step, inputs + count);
            inputs[count++] = build_i32(lowering->builder, step || !batch->starts_at_zero);
            PtxRequest request = {template, .inputs = inputs, .input_count = count,
                                  .ptx_version =
                                      type_is_float(op->operands[2]->type) ? WGMMA_VERSION : 84};
            LIST_PUSH(lowering->job, instructions, request);
        }
    }
    return instructions;
}

/* All inputs are made before the fence, since no register that wgmma reads may be written after. */
static void start_batch(Lowering *lowering, const Batch *batch) {
    /* Made before a loop, each instruction's descriptors would hold registers all through it. */
    lowering->builder->hoist = false;
    Instructions instructions = list_instructions(lowering, batch);
    lowering->builder->hoist = true;
    Descriptor descriptors[] = {batch->feeds[0].descriptor, batch->feeds[1].descriptor};
    announce_described(lowering, descriptors, COUNT_OF(descriptors));
    const Op *turn = batch->op->code == OP_PRODUCT_START ? batch->op->operands[TURN_SLOT] : NULL;
    if (turn)
        wait_for_turn(lowering, tile_scalar(lowering, turn));
    if (!(batch->op->flags & FLAG_FENCED))
        add_instruction(lowering, "wgmma.fence.sync.aligned", WGMMA_VERSION);
    for (uint32_t index = 0; index < instructions.count; index++)
        build_ptx(lowering->builder, &instructions.items[index]);
    add_instruction(lowering, "wgmma.commit_group.sync.aligned", WGMMA_VERSION);
}

/* Sums the batch from zero, in registers of its own, and adds that to `sums` in full precision. */
static void promote_batch(Lowering *lowering, Batch batch, Value *sums) {
    Builder *builder = lowering->builder;
    uint32_t count = 1u << batch.register_bits;
    Value *variables = new_values(lowering, count);
    for (uint32_t reg = 0; reg < count; reg++)
        variables[reg] = build_unary(builder, OP_VARIABLE, build_i32(builder, 0));
    batch.variables = variables;
    start_batch(lowering, &batch);
    wait_for_products(lowering, 0);
    for (uint32_t reg = 0; reg < count; reg++) {
        Value part =
            build_bitcast(builder, TYPE(F32), build_unary(builder, OP_GET, variables[reg]));
        Value *sum = &sums[batch.first_register + reg];
        *sum = build_binary(builder, OP_ADD, *sum, part);
    }
}

void lower_promoted_product(Lowering *lowering, const Op *op) {
    const MmaPlan *mma = plan_of(lowering->plan, op)->mma;
    Feed feeds[2];
    for (int side = 0; side < 2; side++)
        feeds[side] = open_feed(lowering, op, side);
    Slice whole = slice_of(&mma->layout);
    uint32_t count = layout_registers(&mma->layout);
    Value *sums =
        job_copy(lowering->job, tile_get(lowering, op->operands[2], &whole), count, sizeof(Value));
    Batch batch = {op, feeds, .starts_at_zero = true,
                   .register_bits = smaller(mma->layout.reg_bits, PROMOTED_REGISTER_BITS),
                   .k_bits = smaller(mma->k_bits, PROMOTED_K_BITS)};
    for (; batch.first_k < 1u << mma->k_bits; batch.first_k += 1u << batch.k_bits) {
        for (batch.first_register = 0; batch.first_register < count;
             batch.first_register += 1u << batch.register_bits)
            promote_batch(lowering, batch, sums);
    }
    tile_define_whole(lowering, op, &mma->layout, sums);
}

void lower_warpgroup_product(Lowering *lowering, const Op *op) {
    const MmaPlan *mma = plan_of(lowering->plan, op)->mma;
    Feed feeds[2];
    for (int side = 0; side < 2; side++)
        feeds[side] = open_feed(lowering, op, side);
    Batch batch = {op,
                   feeds,
                   state_of(lowering, op->operands[2])->variables,
                   .register_bits = mma->layout.reg_bits,
                   .k_bits = mma->k_bits,
                   .starts_at_zero = op->immediate};
    start_batch(lowering, &batch);
}

void lower_warpgroup_wait(Lowering *lowering, const Op *op) {
    /* The assembler hoists a wait above any arithmetic, but moves nothing across a profiler's
     * event. The empty mask signals none. */
    if (op->flags & FLAG_PINNED)
        add_instruction(lowering, "pmevent.mask 0", 0);
    wait_for_products(lowering, (int)op->immediate);
    announce_buffers(lowering, HAZARD_READ, op);
}
