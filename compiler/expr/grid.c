/* Tells the launcher how many blocks a kernel can use, in terms of its parameters. */
#include <inttypes.h>
#include <string.h>

#include "compiler/expr/plan.h"

#define LONGEST_SIZE_OPS 32
/* Any grid gives the right result. This one fills a large chip where a size cannot be spelled. */
#define FALLBACK_BLOCKS "1024"

static bool is_identifier(const char *name) {
    static const char letters[] = "0123456789_abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
    return name && *name > '9' && name[strspn(name, letters)] == '\0';
}

static const char *join(Job *job, Opcode code, const char *left, const char *right) {
    switch (code) {
    case OP_ADD:
        return job_format(job, "(%s + %s)", left, right);
    case OP_SUB:
        return job_format(job, "(%s - %s)", left, right);
    case OP_MUL:
        return job_format(job, "(%s * %s)", left, right);
    case OP_DIV:
        return job_format(job, "ceil_div(%s, %s)", left, right);
    case OP_MIN:
    case OP_MAX:
        return job_format(job, "%s(%s, %s)", op_infos[code].name, left, right);
    default:
        return NULL;
    }
}

/* Null for a size that the grammar lacks. A quotient is rounded up, which can only add a block. */
static const char *describe_size(const Lowering *lowering, const Op *size, int *budget) {
    Job *job = lowering->job;
    if (--*budget < 0 || !type_is_integer(size->type))
        return NULL;
    if (size->code == OP_CONSTANT)
        return job_format(job, "%" PRId64, constant_signed(size));
    if (size->code == OP_ARGUMENT) {
        const char *name = lowering->builder->function->signature.parameters[size->immediate].name;
        return is_identifier(name) ? name : NULL;
    }
    const char *left =
        size->operand_count ? describe_size(lowering, size->operands[0], budget) : NULL;
    if (!left || size->code == OP_CONVERT || op_has(size, TRAIT_PROMISE))
        return left;
    if (size->operand_count != 2)
        return NULL;
    const Op *second = size->operands[1];
    if ((size->code == OP_SHL || size->code == OP_SHR) && value_is_constant(second) &&
        second->immediate < type_bits(size->type) - 1)
        return join(job, size->code == OP_SHL ? OP_MUL : OP_DIV, left,
                    job_format(job, "%" PRId64, (int64_t)1 << second->immediate));
    const char *right = describe_size(lowering, second, budget);
    return right ? join(job, size->code, left, right) : NULL;
}

static const char *describe_extent(const Lowering *lowering, const Axis *axis) {
    int budget = LONGEST_SIZE_OPS;
    return describe_size(lowering, axis->extent, &budget);
}

static bool can_describe(const Lowering *lowering, const Stage *stage, const Tiling *tiling) {
    for (unsigned number = 0; number < stage->axis_count; number++) {
        const Axis *axis = &tiling->axes[number];
        bool matters = axis->limit || (tiling->parallel | tiling->split) & axis_bit(number);
        if (matters && !describe_extent(lowering, axis))
            return false;
    }
    return true;
}

/* Null stands for a factor of 1. */
static const char *times(Job *job, const char *left, const char *right) {
    if (!left || !right)
        return left ? left : right;
    return job_format(job, "%s * %s", left, right);
}

static const char *or_one(const char *factor) {
    return factor ? factor : "1";
}

static const char *describe_tile_count(const Lowering *lowering, const Tiling *tiling,
                                       AxisSet axes) {
    const char *product = NULL;
    FOR_EACH_AXIS(number, axes) {
        const Axis *axis = &tiling->axes[number];
        const char *count = describe_extent(lowering, axis);
        if (axis->tile > 1)
            count = job_format(lowering->job, "ceil_div(%s, %" PRId64 ")", count, axis->tile);
        product = times(lowering->job, product, count);
    }
    return product;
}

/* The grammar has no comparisons. This is 1 if the term is at most the limit, and otherwise 0. */
static const char *at_most(Job *job, const char *term, int64_t limit) {
    return job_format(job, "min(1, max(0, (%" PRId64 " - %s)))", limit + 1, term);
}

static const char *describe_limits(const Lowering *lowering, const Stage *stage,
                                   const Tiling *tiling) {
    const char *product = NULL;
    for (unsigned number = 0; number < stage->axis_count; number++) {
        const Axis *axis = &tiling->axes[number];
        if (!axis->limit)
            continue;
        const char *test = at_most(lowering->job, describe_extent(lowering, axis), axis->limit);
        if (!product)
            product = test;
        else if (!strstr(product, test))
            product = join(lowering->job, OP_MIN, product, test);
    }
    return product;
}

/* A tiling's blocks, and a term that is 1 where it is taken and otherwise 0. Null means 1. */
typedef struct {
    const char *blocks;
    const char *is_taken;
} Choice;

/* The same arithmetic as count_parts and tiling_split in split.c. */
static Choice describe_split(const Lowering *lowering, const Tiling *tiling, Choice unsplit) {
    Job *job = lowering->job;
    const char *steps = NULL;
    FOR_EACH_AXIS(axis, tiling->split) {
        const char *count = describe_tile_count(lowering, tiling, axis_bit(axis));
        if (!steps)
            steps = count;
        else if (strcmp(steps, count) != 0)
            steps = join(job, OP_MAX, steps, count);
    }
    const char *tiles = join(job, OP_MAX, "1", or_one(unsplit.blocks));
    const char *parts = job_format(job, "min(ceil_div(%d, %s), ceil_div(%s, %d))", SPLIT_BLOCKS,
                                   tiles, steps, STEPS_PER_PART);
    const char *is_long = job_format(job, "(1 - %s)", at_most(job, steps, SPLIT_FEWEST_STEPS - 1));
    const char *is_taken = join(job, OP_MIN, at_most(job, tiles, SPLIT_MOST_TILES), is_long);
    if (unsplit.is_taken)
        is_taken = join(job, OP_MIN, unsplit.is_taken, is_taken);
    return (Choice){times(job, unsplit.blocks, parts), is_taken};
}

/* Conditions on overlap are taken to hold. Where one fails, the grid is only less apt. */
static const char *describe_stage(const Lowering *lowering, const Stage *stage) {
    Job *job = lowering->job;
    const char *blocks = NULL;
    for (uint32_t index = stage->tilings.count; index-- > 0;) {
        const Tiling *tiling = &stage->tilings.items[index];
        if (!can_describe(lowering, stage, tiling)) {
            if (tiling->split || index + 1 == stage->tilings.count)
                blocks = blocks ? join(job, OP_MAX, blocks, FALLBACK_BLOCKS) : FALLBACK_BLOCKS;
            continue;
        }
        Choice choice = {describe_tile_count(lowering, tiling, tiling->parallel),
                         describe_limits(lowering, stage, tiling)};
        if (tiling->split)
            choice = describe_split(lowering, tiling, choice);
        if (!choice.is_taken || index + 1 == stage->tilings.count) {
            blocks = choice.blocks;
        } else if (strcmp(or_one(choice.blocks), or_one(blocks)) != 0) {
            const char *otherwise =
                times(job, job_format(job, "(1 - %s)", choice.is_taken), blocks);
            blocks = join(job, OP_MAX, times(job, choice.is_taken, choice.blocks), otherwise);
        }
    }
    return blocks;
}

const char *expr_describe_grid(const Lowering *lowering) {
    const char *grid = "1";
    if (value_is_constant(lowering->is_parallel) && !lowering->is_parallel->immediate)
        return grid;
    const char *previous = "";
    for (uint32_t index = 0; index < lowering->stages.count; index++) {
        const char *blocks = describe_stage(lowering, lowering->stages.items[index]);
        if (blocks && strcmp(blocks, previous) != 0) {
            grid = join(lowering->job, OP_MAX, grid, blocks);
            previous = blocks;
        }
    }
    return grid;
}
