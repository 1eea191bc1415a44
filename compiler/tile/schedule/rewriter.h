/* Copies a planned kernel op by op, and carries the plan over to the copy. */
#ifndef KILN_TILE_SCHEDULE_REWRITER_H
#define KILN_TILE_SCHEDULE_REWRITER_H

#include "compiler/ir/builder.h"
#include "compiler/tile/plan/plan.h"

typedef struct {
    Job *job;
    const Plan *source;
    Builder *builder;
    Value *map; /* by the id of a source value */
    /* While this loop is set, the values in it are looked up in the second map, so that a second
     * copy of it can be made in the middle of the first. */
    const Op *shadowed;
    Value *shadow_map;

    const Room *room;       /* given to new ops */
    LIST(ValuePlan) values; /* by the id of a new value */
    LIST(Facts) facts;
} Rewriter;

/* Empties the kernel, and gives it its parameters again. */
Rewriter rewriter_begin(const Plan *plan, Module *module, Function *kernel);
/* Drops dead code, and makes the plan describe the new body. */
void rewriter_finish(Rewriter *rewriter, Plan *plan);

/* New ops take their location and their room in shared memory from this one. */
void rewriter_move_to(Rewriter *rewriter, const Op *op);
/* Null for null, and for a value that has no copy. */
Value rewriter_value(const Rewriter *rewriter, const Op *value);
/* Makes `copy` stand for the source value, and gives it that value's plan and facts. */
void rewriter_define(Rewriter *rewriter, const Op *value, Value copy);
/* The same for a value that has a plan of its own. */
void rewriter_alias(Rewriter *rewriter, const Op *value, Value copy);
/* Valid until the next op is built. */
ValuePlan *rewriter_plan_of(Rewriter *rewriter, const Op *copy);

/* Copies an op that has no regions. */
Value rewriter_copy(Rewriter *rewriter, const Op *op);
/* These copy an op that has. In between, the caller fills each region that it has entered. */
Op *rewriter_begin_op(Rewriter *rewriter, const Op *op);
void rewriter_enter(Rewriter *rewriter, const Op *op, Op *copy, unsigned region);
void rewriter_end_op(Rewriter *rewriter, const Op *op, Op *copy);

Value rewriter_build(Rewriter *rewriter, Opcode code, Type type, const Value *operands,
                     uint32_t count);
Value rewriter_buffer(Rewriter *rewriter, const Buffer *buffer);
/* A value of the type that nothing depends on. */
Value rewriter_placeholder(Rewriter *rewriter, Type type);
/* A variable for a scalar, or for a tile in this layout. */
Value rewriter_variable(Rewriter *rewriter, Value initial, const Layout *layout);
/* One in tensor memory, for a tile of this type. `initial` may be null. */
Value rewriter_tensor_variable(Rewriter *rewriter, Type type, const TensorTile *tile,
                               Value initial);
/* For a variable that holds a scalar. */
Value rewriter_read(Rewriter *rewriter, Value variable);
void rewriter_set(Rewriter *rewriter, Value variable, Value value);
/* Makes the variable's present value stand for the source value. */
void rewriter_get(Rewriter *rewriter, const Op *value, Value variable);

#endif
