/* Reads what an assembler printed. */
#ifndef KILN_SERVER_ASSEMBLER_LOG_H
#define KILN_SERVER_ASSEMBLER_LOG_H

#include "server/assembler/assembler.h"

/* Fills in the assembly's kernels from its log. False when out of memory. */
bool log_read_resources(Assembly *assembly);

/* Whether the log of a refusal blames a lack of registers or of shared memory. */
bool log_blames_resources(const char *log);

#endif
