/* Elementwise ops on integers of any width, bools and pointers included. */
#include <assert.h>

#include "compiler/evaluate/internal.h"

uint64_t integer_clamp(__int128 value, unsigned width, bool is_unsigned) {
    __int128 high = bits_mask(is_unsigned ? width : width - 1);
    __int128 low = is_unsigned ? 0 : -high - 1;
    if (value > high)
        value = high;
    if (value < low)
        value = low;
    return (uint64_t)value & bits_mask(width);
}

static uint64_t divide(const Op *op, __int128 left, __int128 right) {
    if (right == 0)
        return op->flags & FLAG_UNSIGNED ? UINT64_MAX : 0;
    __int128 quotient = left / right;
    if (quotient * right == left)
        return (uint64_t)quotient;
    bool negative = (left < 0) != (right < 0);
    if (op->rounding == ROUNDING_DOWN && negative)
        quotient--;
    if (op->rounding == ROUNDING_UP && !negative)
        quotient++;
    return (uint64_t)quotient;
}

static uint64_t multiply(const Op *op, __int128 left, __int128 right, unsigned width) {
    /* Only an unsigned 64-bit product can pass 2^127, and then its bits are still right. */
    unsigned __int128 product = (unsigned __int128)left * (unsigned __int128)right;
    bool is_unsigned = op->flags & FLAG_UNSIGNED;
    if (op->code == OP_MUL_HIGH)
        return (uint64_t)(product >> width);
    if (!(op->flags & FLAG_SATURATE))
        return (uint64_t)product;
    if (is_unsigned && product >> 64)
        return UINT64_MAX;
    return integer_clamp((__int128)product, width, is_unsigned);
}

static uint64_t rotate_left(uint64_t value, unsigned count, unsigned width) {
    return count ? value << count | value >> (width - count) : value;
}

static uint64_t reverse_bits(uint64_t value, unsigned width) {
    uint64_t reversed = 0;
    for (unsigned bit = 0; bit < width; bit++)
        reversed = reversed << 1 | (value >> bit & 1);
    return reversed;
}

static uint64_t sum(const Op *op, __int128 exact, unsigned width) {
    if (op->flags & FLAG_SATURATE)
        return integer_clamp(exact, width, op->flags & FLAG_UNSIGNED);
    return (uint64_t)exact;
}

/* The result may have stray bits above its width. */
static uint64_t compute(const Op *op, const uint64_t *operands) {
    unsigned width = type_bits(op->operands[0]->type);
    bool is_unsigned = op->flags & FLAG_UNSIGNED;
    uint64_t first = operands[0];
    uint64_t second = op->operand_count > 1 ? operands[1] : 0;
    __int128 left = integer_value(first, width, is_unsigned);
    __int128 right = integer_value(second, width, is_unsigned);
    unsigned count = second & (width - 1);
    if (op->flags & FLAG_CLAMP_COUNT && second >= width)
        return op->code == OP_SHR && left < 0 ? UINT64_MAX : 0;
    switch (op->code) {
    case OP_ADD:
        return sum(op, left + right, width);
    case OP_SUB:
        return sum(op, left - right, width);
    case OP_MUL:
    case OP_MUL_HIGH:
        return multiply(op, left, right, width);
    case OP_DIV:
        return divide(op, left, right);
    case OP_REM:
        return right ? (uint64_t)(left % right) : 0;
    case OP_FMA:
        return first * second + operands[2];
    case OP_NEG:
        return -first;
    case OP_ABS:
        return left < 0 ? -first : first;
    case OP_ABS_DIFF:
        return left < right ? second - first : first - second;
    case OP_MIN:
        return left < right ? first : second;
    case OP_MAX:
        return left > right ? first : second;
    case OP_SIGN:
        return left < 0 ? UINT64_MAX : left > 0;
    case OP_AND:
        return first & second;
    case OP_OR:
        return first | second;
    case OP_XOR:
        return first ^ second;
    case OP_NOT:
        return ~first;
    case OP_SHL:
        return first << count;
    case OP_SHR:
        return (uint64_t)(left >> count);
    case OP_ROTATE_LEFT:
        return rotate_left(first, count, width);
    case OP_ROTATE_RIGHT:
        return rotate_left(first, (width - count) & (width - 1), width);
    case OP_POPCOUNT:
        return (uint64_t)__builtin_popcountll(first);
    case OP_LEADING_ZEROS:
        return first ? __builtin_clzll(first) - (64 - width) : width;
    case OP_TRAILING_ZEROS:
        return first ? (unsigned)__builtin_ctzll(first) : width;
    case OP_BIT_REVERSE:
        return reverse_bits(first, width);
    case OP_EQ:
        return first == second;
    case OP_NE:
        return first != second;
    case OP_LT:
        return left < right;
    case OP_LE:
        return left <= right;
    case OP_GT:
        return left > right;
    case OP_GE:
        return left >= right;
    case OP_LOW_BIT:
        return first & 1;
    default:
        assert(!"not an integer op");
        return 0;
    }
}

uint64_t evaluate_integer(const Op *op, const uint64_t *operands) {
    return compute(op, operands) & bits_mask(type_bits(op->type));
}
