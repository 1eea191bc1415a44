/* Decides whether a loop's last product is deferred, from dependences, registers and stages. */
#include "compiler/tile/schedule/deferral.h"

#include "compiler/tile/plan/buffers.h"
#include "compiler/tile/plan/products.h"
#include "compiler/tile/schedule/consumer.h"
#include "compiler/tile/schedule/schedule.h"

/* Besides an iteration's own slots, the ring needs one for the deferred product and one to fill. */
#define EXTRA_STAGES 2
/* For addresses, counters and the ops in flight. The production kernels fit with this many. */
#define SPARE_REGISTERS 40u

typedef struct {
    const Plan *plan;
    const Op *loop;
    const Op *sums; /* the variable that the product adds to */
    Deferral deferral;
} Search;

static uint32_t position_of(const Search *search, const Op *op) {
    return plan_of(search->plan, op)->position;
}

typedef bool Test(const Search *search, const Op *op);

/* Tests the op and all those in its regions. */
static bool any_within(const Search *search, const Op *op, Test *test) {
    const ValuePlan *span = plan_of(search->plan, op);
    for (uint32_t position = span->position; position <= span->end; position++) {
        if (test(search, search->plan->ops.items[position]))
            return true;
    }
    return false;
}

/* Tests the ops of the loop's body from `first` up to `end`, which may be null. */
static bool any_between(const Search *search, const Op *first, const Op *end, Test *test) {
    for (const Op *op = first; op != end; op = op->next) {
        if (any_within(search, op, test))
            return true;
    }
    return false;
}

static bool is_math(const Search *search, const Op *op) {
    return op_has(op, TRAIT_MATH) && plan_is_large(search->plan, op->type);
}

static bool is_product(const Search *search, const Op *op) {
    (void)search;
    return op->code == OP_PRODUCT_START || op->code == OP_PRODUCT;
}

static bool skips_iteration(const Search *search, const Op *op) {
    return op->code == OP_CONTINUE && region_innermost_loop(op->parent) == search->loop;
}

static bool needs_sums(const Search *search, const Op *op) {
    for (uint32_t index = 0; index < op->operand_count; index++) {
        const Op *operand = op->operands[index];
        if (operand && (operand == search->sums || search->deferral.is_sunk[operand->id]))
            return true;
    }
    return false;
}

/* Whether a buffer may get new contents at the op. */
static bool reuses_shared_memory(const Search *search, const Op *op) {
    bool takes_slot = op->code == OP_COPY_START && (!op_is_ring_buffer(op->operands[0]) ||
                                                    buffer_of(op->operands[0])->slot_number);
    return takes_slot || op->code == OP_SLOT_WRITE || plan_of(search->plan, op)->exchange_bytes;
}

/* The product must have ended before control leaves the iteration, and before another product's
 * sums are set, which would make the assembler serialise them all. */
static bool needs_join(const Search *search, const Op *op) {
    bool leaves = op_has(op, TRAIT_TERMINATOR) && op->code != OP_YIELD;
    bool sets_sums = op->code == OP_VARIABLE || op->code == OP_SET;
    return leaves || sets_sums || op_is_loop(op) || is_product(search, op) ||
           needs_sums(search, op);
}

/* An op's exchanges have room only where it stands. */
static bool can_sink(const Search *search, const Op *op) {
    return op->code == OP_GET || (op_is_pure(op) && !op_has(op, TRAIT_REGION) &&
                                  !plan_of(search->plan, op)->exchange_bytes);
}

static void sink(Search *search, const Op *op) {
    search->deferral.is_sunk[op->id] = true;
    SCRATCH_PUSH(search->plan->job, search->deferral.sunk, (Op *)op);
}

/* The last product that math follows in the loop's body. */
static const Op *find_leader(const Search *search) {
    const Op *latest = NULL;
    const Op *leader = NULL;
    for (const Op *op = search->loop->regions->first; op != search->deferral.product;
         op = op->next) {
        if (op->code == OP_PRODUCT_START)
            latest = op;
        else if (any_within(search, op, is_math))
            leader = latest;
    }
    return leader;
}

/* Before the leader the sums still lack a product, so they may only be named. */
static bool sink_early_reads(Search *search) {
    const Op *end = search->deferral.leader->next;
    for (const Op *op = search->loop->regions->first; op != end; op = op->next) {
        if (op->code == OP_GET && op->operands[0] == search->sums)
            sink(search, op);
        else if (any_within(search, op, needs_sums))
            return false;
    }
    return true;
}

/* The conversion that makes the left operand writes the registers that the product reads. */
static bool makes_left_operand(const Search *search, const Op *op) {
    return op == search->deferral.product->operands[0] && op->code == OP_CONVERT &&
           plan_of(search->plan, op)->use_count == 1;
}

/* Puts the join as late as it can be. Returns whether some math then runs beside the product. */
static bool find_join(Search *search) {
    bool has_math = false;
    bool has_sunk = false; /* such an op may read a buffer, which must last until the join */
    const Op *op = search->deferral.leader->next->next;
    for (;; op = op->next) {
        bool is_late = needs_sums(search, op) || makes_left_operand(search, op);
        if (is_late && can_sink(search, op)) {
            sink(search, op);
            has_sunk = true;
        } else if (any_within(search, op, needs_join) ||
                   (has_sunk && any_within(search, op, reuses_shared_memory))) {
            break;
        } else {
            has_math |= any_within(search, op, is_math);
        }
    }
    search->deferral.join = op;
    return has_math;
}

static bool is_in_ring(const Op *tile) {
    return tile->code == OP_SLOT_READ && op_is_ring_buffer(tile->operands[0]);
}

/* Operands last into the next iteration in the ring, or in whole registers. */
static bool can_keep_operands(const Search *search) {
    const Op *product = search->deferral.product;
    const Op *left = product->operands[0];
    bool is_described = plan_of(search->plan, product)->mma->operands[0].described;
    return is_in_ring(product->operands[1]) &&
           (is_described ? is_in_ring(left) : type_bits(left->type) >= 16);
}

/* The product must be the last to use its sums, and must read the iteration's last slot. */
static bool must_precede_product(const Search *search, const Op *op) {
    return is_product(search, op) || needs_sums(search, op) ||
           (op->code == OP_COPY_START && op_is_ring_buffer(op->operands[0]));
}

static bool find_dependences(Search *search) {
    Deferral *deferral = &search->deferral;
    FOR_EACH_OP(op, search->loop->regions) {
        if (op->code == OP_PRODUCT_START)
            deferral->product = op;
    }
    if (!deferral->product)
        return false;
    search->sums = deferral->product->operands[2];
    deferral->leader = find_leader(search);
    if (!deferral->leader || loop_holds(search->loop, search->sums) || !can_keep_operands(search))
        return false;
    deferral->is_sunk = SCRATCH_ARRAY(search->plan->job, bool, search->plan->function->value_count);
    return !any_between(search, deferral->product->next, NULL, must_precede_product) &&
           sink_early_reads(search) && find_join(search);
}

static int slots_in_iteration(const Search *search) {
    int slot_number = 0;
    FOR_EACH_OP(op, search->loop->regions) {
        begins_slot(op, &slot_number);
    }
    return slot_number + 1;
}

/* The left operand now lives from the iteration's start to the join. */
static uint32_t registers_needed(const Search *search) {
    const Deferral *deferral = &search->deferral;
    const Op *left = deferral->product->operands[0];
    uint32_t most = 0;
    for (uint32_t position = position_of(search, search->loop) + 1;
         position < position_of(search, deferral->join); position++)
        most = larger(most, plan_of(search->plan, search->plan->ops.items[position])->pressure);
    if (!plan_of(search->plan, deferral->product)->mma->operands[0].described)
        most += layout_registers(&deferral->left) * type_bits(left->type) / 32;
    return most + SPARE_REGISTERS;
}

static bool changes_sums(const Search *search, const Op *op) {
    return op->code == OP_SET && op->operands[0] == search->sums;
}

/* Found by assembling random programs with ptxas 13.5. */
static bool would_be_serialised(const Search *search) {
    const Deferral *deferral = &search->deferral;
    return any_between(search, deferral->join, deferral->product, is_product) &&
           any_between(search, deferral->join, deferral->product, changes_sums);
}

static const char *find_obstacle(const Search *search) {
    const Plan *plan = search->plan;
    const Deferral *deferral = &search->deferral;
    /* The pending product would hold its slot while the ring moved on. */
    if (any_between(search, search->loop->regions->first, deferral->leader, skips_iteration))
        return "an iteration may be skipped before its first product; narrow the loop's bounds";
    if (would_be_serialised(search))
        return "the assembler would serialise it, since its sums are rescaled and another product "
               "follows the math";
    if (plan->roles->stages < slots_in_iteration(search) + EXTRA_STAGES)
        return "the ring has too few stages; load smaller tiles in each iteration";
    uint32_t needed = registers_needed(search);
    uint32_t budget = roles_consumer_registers(plan, plan->roles->blocks);
    if (needed > budget)
        return job_format(plan->job,
                          "that takes about %u registers a thread, of %u; use smaller tiles",
                          needed, budget);
    if (!plan_of(plan, deferral->product)->mma->operands[0].described &&
        job_works_around(plan->job, FAULT_WGMMA_REGISTERS))
        return "an assembler before CUDA 13.3 could overwrite its operand; use a later one, and "
               "for PTX give the assembler's version";
    return NULL;
}

const Deferral *deferral_find(const Plan *plan, const Op *loop) {
    /* Products that stay in flight from one iteration to the next overlap everything already. */
    if (!job_has(plan->job, FEATURE_OVERLAP) || !plan->has_warpgroup_mma ||
        ring_of_loop(plan, loop)->in_flight)
        return NULL;
    Search *search = SCRATCH_ARRAY(plan->job, Search, 1);
    Deferral *deferral = &search->deferral;
    *search = (Search){plan, loop};
    if (!find_dependences(search))
        return NULL;
    const MmaPlan *mma = plan_of(plan, deferral->product)->mma;
    deferral->left = mma_operand_layout(mma, 0, &mma->layout, mma->k_bits);
    deferral->may_be_skipped =
        any_between(search, deferral->join, deferral->product, skips_iteration);
    const char *obstacle = find_obstacle(search);
    if (obstacle)
        job_remark(plan->job, deferral->product->location,
                   "the product does not overlap the next iteration's math: %s", obstacle);
    return obstacle ? NULL : deferral;
}
