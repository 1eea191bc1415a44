/* A matrix product as one warp sees it, shared by mma, wmma and wgmma. */
#ifndef PTXSIM_MATRIX_H
#define PTXSIM_MATRIX_H

#include "tests/tools/ptxsim/machine/machine.h"

enum { MAX_ROWS = 32, MAX_COLUMNS = 256, MAX_DEPTH = 64 };

/* A multiplicand, as rows of A or columns of B. A double holds every element type exactly. */
typedef struct {
    double values[MAX_DEPTH];
    bool undefined;
} Line;

typedef struct Product {
    const Instruction *in;
    unsigned rows, columns, depth;
    Line a[MAX_ROWS];
    Line b[MAX_COLUMNS];
} Product;

/* The launch has room for one product, which is too large for the stack. */
Product *begin_product(Warp *warp, const Instruction *in);

double element_value(const Type *type, uint64_t bits);
unsigned per_register(const Type *type);

/* Adds the product of two lines to `sum`, and gives the result in the instruction's first type. */
uint64_t dot(const Product *product, const Line *a, const Line *b, double sum);

/* Reads the fragments of A or B in an operand into `count` lines. */
void read_fragments(Warp *warp, const Product *product, unsigned index, const Type *type,
                    Line *lines, unsigned count);

/* Writes A times B to the first operand, plus the accumulator in operand `addend` unless -1. */
void accumulate(Warp *warp, const Product *product, int addend);

/* scaled_matrix.c */
void run_scaled_multiply(Warp *warp, const Instruction *in, LaneMask lanes);

#endif
