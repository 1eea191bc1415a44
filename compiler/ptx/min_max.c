/* Prints signed min and max in a form that is safe from FAULT_NEGATED_MIN_MAX.
 *
 * The assembler fuses two of them into one instruction of three inputs, and folds a negation into
 * an input that cannot take one. It finds negations by its own algebra, as in (5 - x) - 5, and
 * fuses across the iterations of a loop that it unrolls. So every operand that arithmetic may have
 * made goes through a byte permutation that changes nothing, and that the assembler cannot see
 * through. */
#include "compiler/ptx/printer.h"

/* Even a load may be one, since the assembler forwards what was stored. */
static bool may_be_negation(const Printer *printer, const Op *value) {
    switch (value->code) {
    case OP_CONSTANT:
    case OP_THREAD_ID:
    case OP_BLOCK_ID:
    case OP_GRID_SIZE:
    case OP_LANE_ID:
        return false;
    case OP_MIN:
    case OP_MAX: /* a signed one has had its own operands guarded */
        return value->flags & FLAG_UNSIGNED;
    case OP_ARGUMENT:
        return value->parent->owner || !printer->function->signature.is_kernel;
    default:
        return true;
    }
}

static Register hide_origin(Printer *printer, const Op *value) {
    Register source = *ptx_register(printer, value);
    if (!may_be_negation(printer, value))
        return source;
    Register word = ptx_temporary(printer, BANK_32);
    if (ptx_bank(value->type) == BANK_32) {
        ptx_emit(printer, "prmt.b32 $r, $r, 0, 0x3210", &word, &source);
        return word;
    }
    Register half = ptx_temporary(printer, BANK_16);
    ptx_emit(printer, "cvt.u32.u16 $r, $r", &word, &source);
    ptx_emit(printer, "prmt.b32 $r, $r, 0, 0x3210", &word, &word);
    ptx_emit(printer, "cvt.u16.u32 $r, $r", &half, &word);
    return half;
}

bool ptx_min_max_needs_guard(const Printer *printer, const Op *op) {
    return !type_is_float(op->type) && !(op->flags & FLAG_UNSIGNED) &&
           ptx_bank(op->type) != BANK_64 && job_works_around(printer->job, FAULT_NEGATED_MIN_MAX) &&
           (may_be_negation(printer, op->operands[0]) || may_be_negation(printer, op->operands[1]));
}

void ptx_print_guarded_min_max(Printer *printer, const Op *op) {
    Register left = hide_origin(printer, op->operands[0]);
    Register right = hide_origin(printer, op->operands[1]);
    ptx_emit(printer, "$s.$s $r, $r, $r", op->code == OP_MIN ? "min" : "max",
             ptx_number_type(op->type, false), ptx_define(printer, op), &left, &right);
}
