/* The groups of rules behind simplify_op. Each returns null where none of its rules applies. */
#ifndef KILN_SIMPLIFY_RULES_H
#define KILN_SIMPLIFY_RULES_H

#include "compiler/simplify/simplify.h"

/* An elementwise op on integers, with any constant of a commutative pair on the right. */
Value simplify_integer(Builder *builder, const Op *request);
/* An op that exists only in machine code. */
Value simplify_machine(Builder *builder, const Op *request);

static inline bool value_is_bits(const Op *value, uint64_t bits) {
    return value_is_constant(value) && value->immediate == bits;
}

/* Whether the value is this op, without saturation or clamping, on something and a constant. */
static inline bool has_constant_right(const Op *value, Opcode code) {
    return value->code == code && value_is_constant(value->operands[1]) &&
           !(value->flags & (FLAG_SATURATE | FLAG_CLAMP_COUNT));
}

#endif
