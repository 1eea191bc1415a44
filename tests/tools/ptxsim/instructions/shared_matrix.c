/* The manual's table of canonical layouts: see shared_matrix.h. */
#include "tests/tools/ptxsim/instructions/shared_matrix.h"

SharedMatrix decode_shared_matrix(const Block *block, uint64_t descriptor) {
    static const uint32_t ROW_BYTES[] = {16, 128, 64, 32};
    return (SharedMatrix){
        .block_address = block->shared.address,
        .start = (descriptor & 0x3FFF) << 4,
        .leading_bytes = (descriptor >> 16 & 0x3FFF) << 4,
        .stride_bytes = (descriptor >> 32 & 0x3FFF) << 4,
        .base_offset = descriptor >> 49 & 7,
        .row_bytes = ROW_BYTES[descriptor >> 62],
    };
}

static bool is_swizzled(const SharedMatrix *matrix) {
    return matrix->row_bytes > MATRIX_CHUNK_BYTES;
}

/* The swizzle works on the address itself, which is why patterns must be aligned. */
static Place read_chunk_at(const Accessor *reader, const SharedMatrix *matrix, uint32_t offset) {
    uint32_t address = matrix->start + offset;
    uint32_t unit = matrix->swizzles_32_bytes ? 32 : MATRIX_CHUNK_BYTES;
    uint32_t turn = ((address >> 7) - matrix->base_offset) & (matrix->row_bytes / unit - 1);
    Place place = locate(reader->warp, first_lane(reader->stamp.lanes), SPACE_SHARED,
                         matrix->block_address + (address ^ turn * unit), MATRIX_CHUNK_BYTES);
    record_access(reader, &place, false);
    return place;
}

Place read_line_chunk(const Accessor *reader, const SharedMatrix *matrix, unsigned line,
                      unsigned half) {
    uint32_t along = is_swizzled(matrix) ? MATRIX_CHUNK_BYTES : matrix->leading_bytes;
    uint32_t offset = line % 8 * matrix->row_bytes + line / 8 * matrix->stride_bytes;
    return read_chunk_at(reader, matrix, offset + half * along);
}

/* A chunk of a transposed matrix holds one depth of several lines. */
static Place read_depth_chunk(const Accessor *reader, const SharedMatrix *matrix, unsigned chunk,
                              unsigned depth) {
    uint32_t across = chunk * MATRIX_CHUNK_BYTES;
    uint32_t pattern_depth = matrix->swizzles_32_bytes ? 4 : 8;
    uint32_t across_step = is_swizzled(matrix) ? matrix->leading_bytes : matrix->stride_bytes;
    uint32_t depth_step = is_swizzled(matrix) ? matrix->stride_bytes : matrix->leading_bytes;
    uint32_t offset = across % matrix->row_bytes + depth % pattern_depth * matrix->row_bytes;
    offset += across / matrix->row_bytes * across_step + depth / pattern_depth * depth_step;
    return read_chunk_at(reader, matrix, offset);
}

static void read_element(const Place *chunk, Packing packing, unsigned index, Line *line,
                         unsigned depth) {
    unsigned first_bit = index * packing.bits;
    unsigned size = (first_bit % 8 + packing.bits + 7) / 8;
    Value value = place_load(chunk, first_bit / 8, size);
    uint64_t bits = value.bits >> first_bit % 8 & low_bits(packing.bits);
    line->values[depth] = element_value(packing.type, bits);
    line->undefined |= value.undefined != 0;
}

void read_shared_matrix(const Accessor *reader, const SharedMatrix *matrix, Packing packing,
                        Line *lines) {
    unsigned count = packing.per_chunk;
    for (unsigned i = 0; i < matrix->line_count; i++)
        lines[i].undefined = false;
    for (unsigned index = 0; index < 2 * matrix->line_count; index++) {
        if (matrix->transposed) {
            unsigned line = index / (2 * count) * count;
            unsigned depth = index % (2 * count);
            Place chunk =
                read_depth_chunk(reader, matrix, (matrix->first_line + line) / count, depth);
            for (unsigned i = 0; i < count; i++)
                read_element(&chunk, packing, i, &lines[line + i], depth);
        } else {
            Place chunk =
                read_line_chunk(reader, matrix, matrix->first_line + index / 2, index % 2);
            for (unsigned i = 0; i < count; i++)
                read_element(&chunk, packing, i, &lines[index / 2], index % 2 * count + i);
        }
    }
}
