/* What the files that emit a stage share. Every loop and branch carries the lowering's token. */
#ifndef KILN_EXPR_EMIT_H
#define KILN_EXPR_EMIT_H

#include "compiler/expr/plan.h"

typedef struct {
    Lowering *lowering;
    Builder *builder;
    Stage *stage;
    Value token_before; /* after the earlier stages, which is all that a load must wait for */
    /* Along the axes of `split`, this block takes steps part, part + part_count and so on. */
    AxisSet split;
    Value part;
    Value part_count;
} Emitter;

/* emit.c */
/* `carried` is one more value for the loop to carry, or null. */
Op *emit_open_loop(Emitter *emitter, Value start, Value stop, Value step, Value carried);
Value emit_close_loop(Emitter *emitter, Op *loop, Value carried);
/* These two continue a build_if. */
void emit_else(Emitter *emitter, Op *branch, Value token_before);
void emit_close_branch(Emitter *emitter, Op *branch);
/* Whether the block's y and z are 0. The others do nothing. */
Value block_is_in_first_row(Builder *builder);

/* Forgets what was computed, and moves to the tile with this number along the parallel axes. */
void emit_start_tile(const Emitter *emitter, Value number);
/* Computes those of the nodes that have no piece yet. */
void emit_nodes(Emitter *emitter, const NodeList *nodes);
/* Computes whatever the present tile still lacks, and stores it. */
void emit_stores(Emitter *emitter);

/* The element type in which a fold is computed. */
Type fold_working_type(const Node *fold);
Value fold_identities(const Emitter *emitter, const Node *fold);
Value fold_combine(const Emitter *emitter, const Node *fold, Value left, Value right);
/* Folds away the folded axis of one tile. */
Value fold_reduce(const Emitter *emitter, const Node *fold, Value tile);
/* The fold of this block's steps, in the working type. */
Value emit_fold(Emitter *emitter, const Node *fold);
/* From the working type to the fold's own. */
Piece fold_round(const Emitter *emitter, const Node *fold, Value total);

/* split.c: emits the present tiling with the loops of these axes shared among blocks. */
void emit_split(const Emitter *unsplit, AxisSet axes);

#endif
