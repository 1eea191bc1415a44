/* The places where a tile's elements can be had, and how to fetch them from one. */
#ifndef KILN_TILE_EXPAND_COPIES_H
#define KILN_TILE_EXPAND_COPIES_H

#include "compiler/tile/expand/slices.h"
#include "compiler/tile/expand/storage.h"

typedef enum { IN_REGISTERS, IN_SCRATCH, IN_SHARED, IN_TENSOR_MEMORY } Residence;

/* One place where a tile's elements can be had. */
typedef struct Copy {
    struct Copy *next;
    const Region *region; /* it holds while this is open */
    Residence residence;
    bool is_whole;
    Slice slice;
    const Value *values; /* by register number */
    uint32_t offset;     /* in scratch memory, where the registers lie in order */
    const SharedTile *shared;
    const TensorTile *tensor_tile;
    Value tensor_address;
} Copy;

/* Elements that the thread holds already: see layout_is_local. */
Value *copy_read_local(Lowering *lowering, const Copy *copy, Type type, const Slice *slice);
void scratch_write(Lowering *lowering, const Copy *copy, Type type, const Slice *slice,
                   const Value *values);
/* Takes elements from the first replica of each, through shared memory. */
Value *exchange(Lowering *lowering, const Copy *from, Type type, const Slice *to);
Value *exchange_registers(Lowering *lowering, const Layout *from, const Value *values,
                          const Slice *to);

#endif
