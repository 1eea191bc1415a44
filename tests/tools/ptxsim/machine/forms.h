/* The forms of Blackwell's instructions that a launch uses.
 *
 * ptxsim follows the manual, but only another compiler's code shows that it reads the manual as the
 * hardware does. So a strict launch may use only forms that such code uses too. A form is an
 * opcode, or something that a descriptor or an address chooses:
 *
 *     tcgen05.ld.sync.aligned.32x32b.b32
 *     B: 8 elements in 16 bytes, MN-major, swizzle 128 */
#ifndef PTXSIM_FORMS_H
#define PTXSIM_FORMS_H

#include "tests/tools/ptxsim/machine/machine.h"

/* It ends with NULL. */
extern const char *const CALIBRATED_FORMS[];

/* Adds to the launch's forms, and fails if a strict launch may not use this one. */
void note_form(Warp *warp, unsigned lane, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
void note_opcode_form(Warp *warp, unsigned lane, const Opcode *op);

#endif
