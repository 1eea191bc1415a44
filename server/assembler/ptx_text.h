/* The little that must be read or changed in anyone's PTX on its way to an assembler. */
#ifndef KILN_SERVER_ASSEMBLER_PTX_TEXT_H
#define KILN_SERVER_ASSEMBLER_PTX_TEXT_H

#include "protocol/protocol.h"

/* A word with its leading dot, a string with its quotes, or one other byte. Empty at the end.
 * PTX strings have no escapes. */
Span ptx_take_token(Span *rest);

/* 87 for `.version 8.7`; 0 when there is none. */
uint32_t ptx_version(Span ptx);

/* The path of the first `.file`, without its quotes; absent when there is none. */
Span ptx_first_file(Span ptx);

/* Takes the name of the next kernel that `rest` defines. */
bool ptx_next_kernel(Span *rest, Span *name);

/* Appends the PTX with a time of 1 in each `.file` that gives none. An assembler looks a file up
 * only to find its time. */
void ptx_pin_file_times(Span ptx, Writer *pinned);

/* Appends the PTX as it would be in any checkout: each `.file` under `base` starts with "."
 * instead. DWARF's description of the unit spells out the folder too, and cannot change length, so
 * it is left out unless a debugger needs it. The line table does not depend on it. */
void ptx_relocate(Span ptx, Span base, bool for_debugger, Writer *relocated);

#endif
