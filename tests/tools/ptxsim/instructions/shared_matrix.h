/* A multiplicand in shared memory, as the descriptors of wgmma and tcgen05 give it.
 *
 * A line is a row of A or a column of B. One instruction takes 32 bytes of each line. */
#ifndef PTXSIM_SHARED_MATRIX_H
#define PTXSIM_SHARED_MATRIX_H

#include "tests/tools/ptxsim/instructions/matrix.h"
#include "tests/tools/ptxsim/order/races.h"

enum { MATRIX_CHUNK_BYTES = 16, DEPTH_BYTES = 32 };

typedef struct {
    uint64_t block_address; /* of the shared memory that it is in */
    uint32_t start;
    uint32_t leading_bytes, stride_bytes;
    uint32_t base_offset;
    uint32_t row_bytes;     /* of the swizzle pattern; 16 without one */
    bool swizzles_32_bytes; /* and not 16 at a time */
    bool transposed;
    unsigned first_line, line_count;
} SharedMatrix;

/* How the elements lie in a chunk of 16 bytes. They are packed from its first bit, and any padding
 * comes after them all. */
typedef struct {
    const Type *type;
    unsigned bits;
    unsigned per_chunk;
} Packing;

/* Reads the fields that both kinds of descriptor have. */
SharedMatrix decode_shared_matrix(const Block *block, uint64_t descriptor);

/* Reads the first or second 16 bytes of a line, in a matrix that is not transposed. */
Place read_line_chunk(const Accessor *reader, const SharedMatrix *matrix, unsigned line,
                      unsigned half);

void read_shared_matrix(const Accessor *reader, const SharedMatrix *matrix, Packing packing,
                        Line *lines);

/* tcgen05_mma.c: decodes an operand of tcgen05.mma or tcgen05.cp, and fails if it is invalid. */
SharedMatrix tcgen05_matrix(Warp *warp, unsigned lane, const Block *block, unsigned index);

#endif
