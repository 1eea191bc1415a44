/* Gives each tile a layout.
 *
 * Tiles that meet element by element form a group with one layout. Ops that change the shape link
 * groups through a map of index bits. Products, scans and accesses then claim their groups, the
 * costliest first, and each claim floods along the links as far as it can. */
#include <stdlib.h>

#include "compiler/tile/plan/memory.h"
#include "compiler/tile/plan/products.h"
#include "compiler/tile/plan/scans.h"

#define PRODUCT_WEIGHT (1 << 20)
#define SCAN_WEIGHT (1 << 19)
#define DEFAULT_WEIGHT (-(1 << 20))
/* A loop is taken to make eight iterations. */
#define LOOP_WEIGHT_BITS 3
#define MOST_REPEATED_BITS 5

typedef struct Link {
    struct Link *next;
    const Op *target;
    BitMap map;
    const Op *reduction; /* that gives the target, in place of a map; or null */
} Link;

typedef struct {
    const Op *value;
    const Layout *layout; /* null for the default */
    int weight;
    uint32_t order;
} Claim;

typedef struct {
    Plan *plan;
    Link **links; /* by group */
    LIST(Claim) claims;
} Choice;

static bool needs_layout(const Plan *plan, const Op *value) {
    return value && plan_holds_data(plan, value);
}

static uint32_t group_of(const Plan *plan, const Op *value) {
    ValuePlan *values = plan->values;
    uint32_t id = value->id;
    while (values[id].group != id) {
        values[id].group = values[values[id].group].group;
        id = values[id].group;
    }
    return id;
}

static void unite(const Plan *plan, const Op *left, const Op *right) {
    if (needs_layout(plan, left) && needs_layout(plan, right))
        plan->values[group_of(plan, left)].group = group_of(plan, right);
}

static void unite_each(const Plan *plan, const Value *left, const Value *right, uint32_t count) {
    for (uint32_t index = 0; index < count; index++)
        unite(plan, left[index], right[index]);
}

static void unite_control(const Plan *plan, const Op *op) {
    Flow flow = op_flow(op);
    unite_each(plan, flow.sources, flow.targets, flow.count);
    if (op->code == OP_FOR)
        unite_each(plan, op->results, flow.targets, op->result_count);
}

/* A gather has no layout of its own to offer, so its pointers and values go together. */
static void unite_access(const Plan *plan, const Op *op) {
    if (op_accesses_view(op))
        return;
    unite(plan, op->operands[0], access_mask(op));
    for (uint32_t index = 0; index < op->operand_count; index++) {
        if (plan_of(plan, op)->memory->contiguous_bits)
            break;
        unite(plan, op->operands[index], op);
        unite(plan, op->operands[index], access_stored(op));
    }
}

static void unite_op(const Plan *plan, const Op *op) {
    if (op_has(op, TRAIT_ELEMENTWISE) ||
        (op_only_rearranges(op) && op->code != OP_PERMUTE && op->code != OP_BROADCAST)) {
        for (uint32_t index = 0; index < op->operand_count; index++)
            unite(plan, op->operands[index], op);
    } else if (op->code == OP_REDUCE || op->code == OP_SCAN) {
        for (uint32_t index = 0; index < op->result_count; index++) {
            unite(plan, op->operands[index], op->operands[0]);
            unite(plan, op->results[index], op->results[0]);
        }
        if (op->code == OP_SCAN)
            unite_each(plan, op->operands, op->results, op->result_count);
    } else if (op_maps(op)) {
        for (uint32_t index = 0; index < op->operand_count; index++)
            unite(plan, op->operands[index], op->results[0]);
        for (uint32_t index = 0; index < op->result_count; index++)
            unite(plan, op->results[index], op->results[0]);
    } else if (op_looks_up(op)) {
        unite(plan, op->operands[1], op->code == OP_GATHER ? op : op->operands[0]);
    } else if (op->code == OP_MMA || op->code == OP_INSERT) {
        unite(plan, op->operands[op->code == OP_MMA ? 2 : 1], op);
    } else if (op_accesses_memory(op)) {
        unite_access(plan, op);
    } else {
        unite_control(plan, op);
    }
}

static void add_link(Choice *choice, const Op *from, Link link) {
    if (!needs_layout(choice->plan, from) || !needs_layout(choice->plan, link.target))
        return;
    Link **head = &choice->links[group_of(choice->plan, from)];
    link.next = *head;
    *head = job_copy(choice->plan->job, &link, 1, sizeof(link));
}

static void link_op(Choice *choice, const Op *op) {
    for (uint32_t index = 0; op->code == OP_REDUCE && index < op->result_count; index++)
        add_link(choice, op->operands[index],
                 (Link){.target = op->results[index], .reduction = op});
    bool is_two_way = op->code == OP_PERMUTE || op->code == OP_CAT || op->code == OP_EXTRACT ||
                      op->code == OP_INSERT || op->code == OP_REPACK;
    if (!is_two_way && op->code != OP_BROADCAST)
        return;
    for (unsigned index = 0; index < (op->code == OP_CAT ? 2u : 1u); index++) {
        BitMap map = bitmap_of_operand(op, index);
        add_link(choice, op, (Link){.target = op->operands[index], .map = map});
        if (is_two_way)
            add_link(choice, op->operands[index], (Link){.target = op, .map = bitmap_invert(&map)});
    }
}

static void add_claim(Choice *choice, const Op *value, const Layout *layout, int weight) {
    if (needs_layout(choice->plan, value))
        SCRATCH_PUSH(choice->plan->job, choice->claims,
                     ((Claim){value, layout, weight, choice->claims.count}));
}

/* Where a coalesced layout would not do, the loads and stores had better follow the scan. */
static void claim_scan(Choice *choice, const Op *op, int loop_weight) {
    const Plan *plan = choice->plan;
    int bits = tile_bits(op->operands[0]->type);
    Layout layout = scan_choose_layout(plan, op);
    Layout plain = layout_row_major(bits, 2, plan->thread_bits);
    if (!layout_equal(&layout, &plain))
        add_claim(choice, op->operands[0], job_copy(plan->job, &layout, 1, sizeof(layout)),
                  SCAN_WEIGHT + bits + loop_weight);
}

static void claim_op(Choice *choice, const Op *op) {
    const ValuePlan *value = plan_of(choice->plan, op);
    int loop_weight = value->loop_depth * LOOP_WEIGHT_BITS;
    if (op->code == OP_MMA)
        add_claim(choice, op, &value->mma->layout, PRODUCT_WEIGHT + value->bits + loop_weight);
    if (op->code == OP_SCAN)
        claim_scan(choice, op, loop_weight);
    if (!op_accesses_memory(op))
        return;
    const MemoryPlan *memory = value->memory;
    int weight = (tile_bits(access_type(op)) + loop_weight) * 16 + memory->vector_bits * 2;
    weight += memory->contiguous_bits > 0;
    /* Staging may later widen the access's vectors. The tile's users stay spread over all threads.
     */
    const Layout *layout = job_copy(choice->plan->job, &memory->layout, 1, sizeof(Layout));
    add_claim(choice, op, layout, weight);
    add_claim(choice, access_stored(op), layout, weight);
    if (!op_accesses_view(op)) {
        add_claim(choice, op->operands[0], layout, weight);
        add_claim(choice, access_mask(op), layout, weight);
    }
}

static void list_tiles(Choice *choice, const Value *values, uint32_t count) {
    for (uint32_t index = 0; index < count; index++) {
        const Op *value = values[index];
        if (value->type->kind != KIND_TILE && value->type->kind != KIND_SCALAR)
            continue;
        SCRATCH_PUSH(choice->plan->job, choice->plan->tiles, values[index]);
        if (group_of(choice->plan, value) == value->id)
            add_claim(choice, value, NULL, DEFAULT_WEIGHT + tile_bits(value->type));
    }
}

static int compare_claims(const void *left_pointer, const void *right_pointer) {
    const Claim *left = left_pointer;
    const Claim *right = right_pointer;
    if (left->weight != right->weight)
        return left->weight > right->weight ? -1 : 1;
    return left->order < right->order ? -1 : 1;
}

static const Layout *default_layout(const Plan *plan, const Op *value) {
    Layout layout = layout_row_major(tile_bits(value->type), 2, plan->thread_bits);
    return job_copy(plan->job, &layout, 1, sizeof(layout));
}

/* A layout is not passed on if it would crowd into registers a tile that idle threads could hold.
 */
static const Layout *follow(const Plan *plan, const Layout *layout, const Link *link) {
    int bits = tile_bits(link->target->type);
    Layout next = link->reduction ? reduction_result_layout(plan, link->reduction, layout)
                                  : layout_map(layout, &link->map);
    int mapped_bits = next.reg_bits;
    /* Where each thread holds a row of a sum, each would hold the whole of a row's bias. */
    if (plan->tensor_memory && !layout_thread_mask(&next) && mapped_bits > MOST_REPEATED_BITS)
        return NULL;
    layout_complete(&next, (1u << bits) - 1);
    if (next.reg_bits > mapped_bits && next.reg_bits > larger(bits - plan->thread_bits, 2))
        return NULL;
    return job_copy(plan->job, &next, 1, sizeof(next));
}

static void flood(Choice *choice, const Claim *claim) {
    const Plan *plan = choice->plan;
    uint32_t first = group_of(plan, claim->value);
    if (plan->values[first].layout)
        return;
    plan->values[first].layout = claim->layout ? claim->layout : default_layout(plan, claim->value);
    LIST(uint32_t) queue = {0};
    LIST_PUSH(plan->job, queue, first);
    for (uint32_t next = 0; next < queue.count; next++) {
        uint32_t group = queue.items[next];
        for (const Link *link = choice->links[group]; link; link = link->next) {
            ValuePlan *target = &plan->values[group_of(plan, link->target)];
            if (target->layout)
                continue;
            target->layout = follow(plan, plan->values[group].layout, link);
            if (target->layout)
                LIST_PUSH(plan->job, queue, target->group);
        }
    }
}

void plan_layouts(Plan *plan) {
    Choice choice = {plan, SCRATCH_ARRAY(plan->job, Link *, plan->function->value_count)};
    const Region *body = &plan->function->body;
    for (uint32_t position = 0; position < plan->ops.count; position++)
        unite_op(plan, plan->ops.items[position]);
    list_tiles(&choice, body->arguments, body->argument_count);
    for (uint32_t position = 0; position < plan->ops.count; position++) {
        Op *op = plan->ops.items[position];
        link_op(&choice, op);
        claim_op(&choice, op);
        list_tiles(&choice, &op, 1);
        list_tiles(&choice, op->results, op->result_count);
        if (op_region_count(op))
            list_tiles(&choice, op->regions->arguments, op->regions->argument_count);
    }
    if (choice.claims.count)
        qsort(choice.claims.items, choice.claims.count, sizeof(Claim), compare_claims);
    for (uint32_t index = 0; index < choice.claims.count; index++)
        flood(&choice, &choice.claims.items[index]);

    const Layout *by_bits[INDEX_BITS + 1] = {0};
    for (uint32_t index = 0; index < plan->tiles.count; index++) {
        const Op *tile = plan->tiles.items[index];
        ValuePlan *value = plan_of(plan, tile);
        if (!needs_layout(plan, tile) && !by_bits[value->bits])
            by_bits[value->bits] = default_layout(plan, tile);
        value->layout = needs_layout(plan, tile) ? plan->values[group_of(plan, tile)].layout
                                                 : by_bits[value->bits];
    }
}
