/* Splits K where a summing loop's tiles are too long along it to suit shared memory.
 *
 * A loop that only adds up products of view tiles gives the same sum with half the K in each tile
 * and twice the iterations. Then its loads can be pipelined. */
#include "compiler/tile/plan/plan.h"
#include "compiler/tile/rewrite/rewrites.h"

#define MOST_CHAIN 8
/* Shorter rows waste memory sectors, and leave too little work between barriers. */
#define LEAST_ROW_BYTES 32
#define GOOD_ROW_BYTES 64
/* Past whole cache lines and this much work an iteration, a longer K only takes shared memory from
 * other blocks. */
#define BEST_ROW_BYTES 128
#define AMPLE_ITERATION_BYTES (16u << 10)
/* 128 accumulators in each thread of 8 warps. */
#define LARGEST_SUM_BITS 15
#define NO_AXIS (-1)

/* The ops from a load to a product's operand, last first, and the shared axis of each. */
typedef struct {
    const Op *ops[MOST_CHAIN];
    int axes[MOST_CHAIN];
    int count;
} Chain;

typedef struct {
    const Op *product;
    Chain chains[2];
    int64_t pieces;
} Split;

static int source_axis(const Op *op, int axis) {
    if (op->code == OP_CONVERT)
        return axis;
    if (op->code == OP_PERMUTE)
        return (int)op->integers->items[axis];
    Field field = tile_field(op->type, axis);
    for (int source = 0; op->code == OP_RESHAPE && source < op->operands[0]->type->rank; source++) {
        Field other = tile_field(op->operands[0]->type, source);
        if (other.first == field.first && other.count == field.count)
            return source;
    }
    return NO_AXIS;
}

/* The load must walk abutting tiles by the loop's index, and take all else from outside. */
static bool walks_axis(const Op *load, int axis) {
    const Region *body = load->parent;
    const Op *view = load->operands[0];
    const Value *index = access_indices(load) + axis;
    if (view->code != OP_TILED_VIEW || view->operand_count > 1 || load->ordering != ORDERING_WEAK ||
        *index != body->arguments[0])
        return false;
    for (const Value *operand = load->operands; operand < load->operands + load->operand_count;
         operand++) {
        if (operand != index && *operand && (*operand)->parent == body)
            return false;
    }
    return true;
}

static bool trace(const Region *body, const Op *op, int axis, Chain *chain) {
    for (chain->count = 0; chain->count < MOST_CHAIN && axis != NO_AXIS && op->parent == body;
         op = op->operands[0]) {
        chain->ops[chain->count] = op;
        chain->axes[chain->count++] = axis;
        if (op->code == OP_LOAD_VIEW)
            return walks_axis(op, axis);
        if (op->code != OP_CONVERT && op->code != OP_PERMUTE && op->code != OP_RESHAPE)
            return false;
        axis = source_axis(op, axis);
    }
    return false;
}

/* What one iteration loads, once a sum too large for the registers has been cut into strips. */
static uint64_t iteration_bytes(const Split *split) {
    uint64_t sizes[2];
    for (int side = 0; side < 2; side++) {
        Type loaded = split->chains[side].ops[split->chains[side].count - 1]->type;
        sizes[side] = type_element_count(loaded) * type_bytes(loaded);
    }
    for (int bits = tile_bits(split->product->type); bits > LARGEST_SUM_BITS; bits--)
        sizes[sizes[1] > sizes[0]] /= 2;
    return sizes[0] + sizes[1];
}

static int64_t count_pieces(const Job *job, const Split *split) {
    uint64_t budget = shared_limit_bytes(job);
    uint64_t size_bytes = iteration_bytes(split);
    Type left = split->product->operands[0]->type;
    int64_t row_bytes = left->shape[left->rank - 1] * type_bits(left) / 8;
    int64_t pieces = 1;
    while (row_bytes / pieces > BEST_ROW_BYTES && size_bytes / pieces > AMPLE_ITERATION_BYTES)
        pieces *= 2;
    int64_t chosen = pieces;
    while (2 * size_bytes / pieces > budget && row_bytes / pieces > LEAST_ROW_BYTES)
        pieces *= 2;
    bool wants_third =
        pieces > chosen && 3 * size_bytes / pieces > budget && row_bytes / pieces > GOOD_ROW_BYTES;
    return wants_third ? pieces * 2 : pieces;
}

static bool find_split(const Job *job, const Op *loop, Split *split) {
    if (loop->code != OP_FOR || loop->result_count != 1 ||
        loop->regions->last->code != OP_CONTINUE || !value_is_constant(loop->operands[2]) ||
        loop->operands[2]->immediate != 1 || type_bits(loop->operands[2]->type) < 32)
        return false;
    const Region *body = loop->regions;
    const Op *product = split->product = body->last->operands[0];
    if (product->code != OP_MMA || product->operands[2] != body->arguments[1] ||
        product->operands[3])
        return false;
    for (int side = 0; side < 2; side++) {
        if (!trace(body, product->operands[side], product->type->rank - 1 - side,
                   &split->chains[side]))
            return false;
    }
    /* Whatever else the body does must be free to go. */
    FOR_EACH_OP(op, body) {
        if (!op_is_pure(op) && op != body->last &&
            !(op->code == OP_LOAD_VIEW && op->ordering == ORDERING_WEAK))
            return false;
    }
    split->pieces = count_pieces(job, split);
    return split->pieces > 1;
}

static bool needs_rewrite(const Job *job, const Op *op) {
    Split split;
    return find_split(job, op, &split);
}

/* Builds the op again with a shorter axis, on these operands. */
static Value build_shorter(Builder *builder, const Op *op, Value *operands, int axis,
                           int64_t pieces) {
    int64_t shape[LIMIT_RANK];
    for (int index = 0; index < op->type->rank; index++)
        shape[index] = op->type->shape[index] / (index == axis ? pieces : 1);
    TypeInfo type = *op->type;
    type.shape = shape;
    Op request = *op;
    request.type = type_intern(builder->job, type);
    request.operands = operands;
    builder->location = op->location;
    return build_op(builder, &request);
}

static Value build_chain(Rebuild *rebuild, const Chain *chain, int64_t pieces) {
    Builder *builder = rebuild->builder;
    const Op *load = chain->ops[chain->count - 1];
    int axis = chain->axes[chain->count - 1];
    Value *operands = rebuild_operands(rebuild, load);
    operands[0] = build_shorter(builder, load->operands[0],
                                rebuild_operands(rebuild, load->operands[0]), axis, pieces);
    Value tile = build_shorter(builder, load, operands, axis, pieces);
    for (int link = chain->count - 2; link >= 0; link--)
        tile = build_shorter(builder, chain->ops[link], (Value[]){tile}, chain->axes[link], pieces);
    return tile;
}

/* A piece may lie wholly past the tensor's end, where the lowering pads it like any other part.
 * The bounds cannot overflow unless the loop indexes far outside its views. */
static bool rewrite(Rebuild *rebuild, Op *op) {
    Builder *builder = rebuild->builder;
    Split split;
    if (!find_split(builder->job, op, &split))
        return false;
    Value *operands = rebuild_operands(rebuild, op);
    Value stop =
        build_flagged(builder, OP_MAX, op->flags & FLAG_UNSIGNED, operands[1], operands[0]);
    stop = build_immediate(builder, OP_MUL, 0, stop, split.pieces);
    Value start = build_immediate(builder, OP_MUL, 0, operands[0], split.pieces);
    Op *loop = build_for(builder, start, stop, operands[2], operands + 3, 1);
    loop->flags = op->flags;
    rebuild->map[op->regions->arguments[0]->id] = loop->regions->arguments[0];

    Value factors[5] = {[2] = loop->regions->arguments[1]};
    for (int side = 0; side < 2; side++)
        factors[side] = build_chain(rebuild, &split.chains[side], split.pieces);
    Value sum = build_shorter(builder, split.product, factors, NO_AXIS, 1);
    build_terminator(builder, OP_CONTINUE, &sum, 1);
    rebuild->map[op->results[0]->id] = build_end(builder, loop)[0];
    return true;
}

void tile_split_k(Job *job, Module *module, Function *kernel) {
    if (job->options.opt_level >= 2)
        rewrite_if_needed(job, module, kernel, needs_rewrite, rewrite);
}
