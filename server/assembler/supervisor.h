/* The pool of kiln-assembler processes, and the limits that they run under. */
#ifndef KILN_SERVER_ASSEMBLER_SUPERVISOR_H
#define KILN_SERVER_ASSEMBLER_SUPERVISOR_H

#include "protocol/protocol.h"
#include "server/assembler/assembler.h"

typedef struct Supervisor Supervisor;

typedef struct {
    const char *name; /* as channel.h lists them */
    const Toolchain *toolchain;
    const char *const *arguments;
    size_t argument_count;
    Span source;
    const atomic_bool *cancelled;
} AssemblerTask;

/* A child's reply. The spans point into it, and are never null. */
typedef struct {
    uint32_t status;
    Span output;
    Span standard_output;
    Span standard_error;
    msgpack_object map;
    Writer frame;
    msgpack_zone *zone;
} AssemblerReply;

/* The configuration must outlive it. */
Supervisor *supervisor_create(const AssemblerConfig *config);
void supervisor_destroy(Supervisor *supervisor);

/* Ends the driver's processes that have long been idle. It never waits for one. */
void supervisor_tick(Supervisor *supervisor);

/* Succeeds when the assembler ran to its end, whatever its status. A crash is tried once more in
 * a new process. Free the reply either way. */
bool supervisor_run(Supervisor *supervisor, const AssemblerTask *task, AssemblerReply *reply,
                    Assembly *failure);
void assembler_reply_free(AssemblerReply *reply);

/* Always returns false. */
bool assembly_fail(Assembly *assembly, AssemblyStatus status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
bool assembly_out_of_memory(Assembly *failure);

/* Undoes assembly_fail. */
void assembly_forgive(Assembly *assembly);

#endif
