/* Emits loads and stores: through a tiled view where the address is affine in the axes, and
 * otherwise through a tile of pointers. */
#include "compiler/expr/plan.h"

#define VECTOR_BYTES 16

static Type element_of(const MemoryAccess *access) {
    return type_pointee(access->pointer->type);
}

/* What the access touches, in terms of the present tiling, which may have flattened some axes.
 * An axis of extent 1 gets a stride of 0, which stands in the way of no vector. */
static Window tiled_window(const Lowering *lowering, const MemoryAccess *access) {
    Window window = access->touched;
    window.extents = SCRATCH_ARRAY(lowering->job, Value, window.rank);
    window.strides = SCRATCH_ARRAY(lowering->job, Value, window.rank);
    unsigned place = 0;
    FOR_EACH_AXIS(axis, access->node->position->axes) {
        Value extent = access->stage->axes[axis].extent;
        window.extents[place] = extent;
        window.strides[place] =
            size_is(extent, 1) ? build_i64(lowering->builder, 0) : access->touched.strides[place];
        place++;
    }
    return window;
}

/* The extents, then the strides; as i32 if all fit, so that index arithmetic can stay narrow. */
static void fill_layout(Builder *builder, const Window *window, Value *layout) {
    bool is_small = true;
    for (unsigned axis = 0; axis < window->rank; axis++) {
        layout[axis] = window->extents[axis];
        layout[window->rank + axis] = window->strides[axis];
    }
    for (unsigned index = 0; index < 2 * window->rank; index++)
        is_small = is_small && small_size(builder, layout[index]);
    for (unsigned index = 0; is_small && index < 2 * window->rank; index++)
        layout[index] = small_size(builder, layout[index]);
}

static Value build_view(Lowering *lowering, const MemoryAccess *access) {
    Window window = tiled_window(lowering, access);
    Value operands[1 + 2 * LIMIT_RANK] = {access->pointer};
    fill_layout(lowering->builder, &window, operands + 1);
    TypeInfo type =
        *piece_type(lowering, access->stage, element_of(access), access->node->position->axes);
    type.kind = KIND_VIEW;
    Op view = {.code = OP_TILED_VIEW, .type = type_intern(lowering->job, type), .operand_count = 1};
    type.kind = KIND_TENSOR;
    type.shape = NULL;
    Value tensor = build_op(lowering->builder, &(Op){.code = OP_TENSOR,
                                                     .type = type_intern(lowering->job, type),
                                                     .operands = operands,
                                                     .operand_count = 1 + 2 * window.rank});
    view.operands = &tensor;
    return build_op(lowering->builder, &view);
}

/* A load without a value, and a store with one. The tile is known to be full along `full`. */
static Value access_view(Lowering *lowering, const MemoryAccess *access, AxisSet full, Value token,
                         Value value) {
    const Stage *stage = access->stage;
    AxisSet axes = access->node->position->axes;
    Value operands[3 + LIMIT_RANK] = {build_view(lowering, access), token, value};
    Op request = {.code = value ? OP_STORE_VIEW : OP_LOAD_VIEW, .operands = operands};
    request.type = value ? TYPE_TOKEN : piece_type(lowering, stage, element_of(access), axes);
    uint32_t first_index = value ? 3 : 2;
    Type index_type = TYPE(I32);
    FOR_EACH_AXIS(axis, axes) {
        if (stage->axes[axis].step->type == TYPE(I64))
            index_type = TYPE(I64);
    }
    uint32_t rank = 0;
    FOR_EACH_AXIS(axis, axes) {
        if (full & axis_bit(axis) || axis_has_full_tiles(&stage->axes[axis]))
            request.immediate |= axis_bit(rank);
        operands[first_index + rank++] =
            build_convert(lowering->builder, index_type, 0, stage->axes[axis].step);
    }
    request.operand_count = first_index + rank;
    return build_op(lowering->builder, &request);
}

static Value load_pointers(Lowering *lowering, const MemoryAccess *access, Value token) {
    const Stage *stage = access->stage;
    const Position *position = access->node->position;
    Piece pointers = {access->pointer, 0};
    for (unsigned axis = 0; axis < position->rank; axis++) {
        Piece step = piece_of_index(lowering, stage, position->indices[axis]);
        step =
            piece_combine(lowering, stage, OP_MUL, step, (Piece){access->tensor.strides[axis], 0});
        pointers = piece_combine(lowering, stage, OP_OFFSET, pointers, step);
    }
    Piece inside = piece_inside(lowering, stage, position->axes);
    Value mask = inside.axes ? piece_spread(lowering, stage, inside, position->axes) : NULL;
    return build_op(lowering->builder,
                    &(Op){.code = OP_LOAD_POINTERS,
                          .type = piece_type(lowering, stage, element_of(access), position->axes),
                          .operands = (Value[]){pointers.value, mask, NULL, token},
                          .operand_count = 4});
}

static Value build_token(Builder *builder, Opcode code, Value *operands, uint32_t count) {
    return build_op(
        builder,
        &(Op){.code = code, .type = TYPE_TOKEN, .operands = operands, .operand_count = count});
}

static Value emit_load(Lowering *lowering, const MemoryAccess *access, AxisSet full, Value after) {
    AxisSet axes = access->node->position->axes;
    Value token = access->is_ordered ? after : NULL;
    Value value = access->is_affine && axes ? access_view(lowering, access, full, token, NULL)
                                            : load_pointers(lowering, access, token);
    if (access->is_ordered) {
        Value tokens[] = {lowering->token,
                          build_token(lowering->builder, OP_TOKEN_AFTER, &value, 1)};
        lowering->token = build_token(lowering->builder, OP_TOKEN, tokens, 2);
    }
    return value;
}

static void emit_store(Lowering *lowering, const MemoryAccess *access, AxisSet full) {
    AxisSet axes = access->node->position->axes;
    Value value = piece_spread(lowering, access->stage, access->node->inputs[0]->piece, axes);
    Value token = access->is_ordered ? lowering->token : NULL;
    token = axes ? access_view(lowering, access, full, token, value)
                 : build_token(lowering->builder, OP_STORE_POINTERS,
                               (Value[]){access->pointer, value, NULL, token}, 4);
    if (access->is_ordered)
        lowering->token = token;
}

/* Whether this many elements are known to be a multiple of a vector's. */
static bool fills_vectors(Value size, int64_t lanes) {
    if (size->code == OP_CONVERT)
        size = size->operands[0];
    if (size->code == OP_ASSUME_DIVISIBLE)
        return size->immediate >= (uint64_t)lanes;
    return value_is_constant(size) && constant_signed(size) % lanes == 0;
}

/* The axis, if any, where a ragged end is all that stands in the way of vectors. */
static AxisSet ragged_axis(const Lowering *lowering, const MemoryAccess *access) {
    const Op *root = access->touched.root;
    int64_t size_bytes = type_bytes(element_of(access));
    const Parameter *parameters = lowering->builder->function->signature.parameters;
    if (!access->is_affine || root->code != OP_ARGUMENT ||
        parameters[root->immediate].alignment_bytes <= size_bytes)
        return 0;
    Window window = tiled_window(lowering, access);
    AxisSet ragged = 0;
    unsigned place = 0;
    FOR_EACH_AXIS(number, access->node->position->axes) {
        const Axis *axis = &access->stage->axes[number];
        Value stride = window.strides[place++];
        if (!size_is(stride, 1) && !fills_vectors(stride, 2))
            return 0;
        if (size_is(stride, 1) && !axis->is_whole &&
            !fills_vectors(axis->extent, VECTOR_BYTES / size_bytes))
            ragged = axis_bit(number);
    }
    return ragged;
}

/* Gives the token, and then each loaded tile. */
static uint32_t emit_each(Lowering *lowering, const NodeList *nodes, AxisSet full, Value after,
                          Value *results) {
    uint32_t count = 1;
    for (uint32_t index = 0; index < nodes->count; index++) {
        const Node *node = nodes->items[index];
        lowering->builder->location = node->op->location;
        if (node->op->code == OP_READ)
            results[count++] = emit_load(lowering, node->access, full, after);
        else if (node->op->code == OP_WRITE)
            emit_store(lowering, node->access, full);
    }
    results[0] = lowering->token;
    return count;
}

/* Full tiles take a branch of their own, where accesses need no masks and so can be wide. */
static Value *emit_twice(Lowering *lowering, const Stage *stage, const NodeList *nodes,
                         AxisSet ragged, Value after, Value *results) {
    Builder *builder = lowering->builder;
    Value is_full = build_bool(builder, true);
    FOR_EACH_AXIS(number, ragged) {
        const Axis *axis = &stage->axes[number];
        Value fits = build_immediate(builder, OP_GE, 0, axis_remaining(builder, axis), axis->tile);
        is_full = build_binary(builder, OP_AND, is_full, fits);
    }
    Value token = lowering->token;
    Op *branch = build_if(builder, is_full);
    build_terminator(builder, OP_YIELD, results,
                     emit_each(lowering, nodes, ragged, after, results));
    build_else(builder, branch);
    lowering->token = token;
    build_terminator(builder, OP_YIELD, results, emit_each(lowering, nodes, 0, after, results));
    return build_end(builder, branch);
}

void expr_emit_accesses(Lowering *lowering, const Stage *stage, const NodeList *nodes,
                        Value after) {
    AxisSet ragged = 0;
    uint32_t count = 0;
    for (uint32_t index = 0; index < nodes->count; index++) {
        const MemoryAccess *access = nodes->items[index]->access;
        count += access != NULL;
        ragged |= access ? ragged_axis(lowering, access) : 0;
    }
    Value *results = JOB_ARRAY(lowering->job, Value, count + 1);
    if (ragged)
        results = emit_twice(lowering, stage, nodes, ragged, after, results);
    else
        emit_each(lowering, nodes, 0, after, results);
    lowering->token = *results++;
    for (uint32_t index = 0; index < nodes->count; index++) {
        Node *node = nodes->items[index];
        if (node->op->code == OP_READ)
            node->piece = (Piece){*results++, node->position->axes};
    }
}
