/* The remarks of a `compile` result: the compiler's own, and what assembly showed to be slow. */
#ifndef KILN_SERVER_REMARKS_H
#define KILN_SERVER_REMARKS_H

#include "compiler/compiler.h"
#include "protocol/protocol.h"
#include "server/assembler/assembler.h"

typedef struct {
    const CompileOutput *output;
    const Assembly *assembly; /* null when no assembler ran */
    uint32_t assembler_release;
    const Target *target; /* null when the input was PTX */
} RemarkSources;

/* Adds the member `remarks` to the result, and a line for each remark to `report` unless it is
 * null. */
void remarks_put(Writer *result, Writer *report, const RemarkSources *sources);

#endif
