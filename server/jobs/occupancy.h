/* The compiler only estimates registers, so the assembler has the last word on occupancy. */
#ifndef KILN_SERVER_JOBS_OCCUPANCY_H
#define KILN_SERVER_JOBS_OCCUPANCY_H

#include "compiler/compiler.h"
#include "protocol/protocol.h"
#include "server/assembler/assembler.h"

/* Finds the kernels that spilled, or had their wgmma serialised, to leave room for several blocks
 * on a multiprocessor. If there are any, it writes PTX in which they ask for one block, adds a
 * line about each to the log, and returns true. */
bool occupancy_relax(const CompileOutput *output, const Assembly *assembly, Writer *ptx,
                     Writer *log);

#endif
