/* Which assemblers there are, and which one each request gets. */
#ifndef KILN_SERVER_ASSEMBLER_TOOLCHAINS_H
#define KILN_SERVER_ASSEMBLER_TOOLCHAINS_H

#include "server/assembler/supervisor.h"
#include "server/assembler/targets.h"

#include <pthread.h>

#define REMEMBERED_LIMIT 64
#define DEVICE_LIMIT 64

typedef struct {
    AssemblerKind kind;
    char *path; /* absolute, with links and scripts unresolved so that repointing one is noticed */
} Program;

/* Hashing an assembler and asking its version takes a tenth of a second, so it is done once for
 * each stamp, and kept across restarts. */
typedef struct {
    CacheKey stamp;
    CacheKey identity;
    uint32_t release;
} Remembered;

struct Assemblers {
    AssemblerConfig config;
    Supervisor *supervisor;
    Program *programs;
    size_t program_count;
    CacheKey run_stamp; /* differs in each run of the server */

    /* Held while a toolchain is examined, so that it is examined once. */
    pthread_mutex_t examining;
    pthread_mutex_t lock; /* guards what is remembered */
    Remembered remembered[REMEMBERED_LIMIT];
    size_t remembered_count;
    bool recalled;

    pthread_mutex_t examining_driver; /* guards the rest, which is fixed once there is a driver */
    bool driver_examined;
    bool has_driver;
    char driver_failure[256];
    Toolchain driver;
    uint32_t devices[DEVICE_LIMIT];
    size_t device_count;
};

bool toolchains_register(Assemblers *assemblers, const AssemblerConfig *config);

/* Changes whenever a part of the program at `path` does. All zeros when there is none. */
CacheKey toolchain_stamp(const char *path);

/* Identifies the program at `path`, which the caller trusts. */
bool toolchain_from_path(Assemblers *assemblers, AssemblerKind kind, const char *path,
                         Toolchain *toolchain, Assembly *failure);

/* The candidates, in order of preference among equals: the library, each program, the driver. */
size_t candidate_count(const Assemblers *assemblers);
AssemblerKind candidate_kind(const Assemblers *assemblers, size_t index);
bool candidate_is_opaque(const Assemblers *assemblers, size_t index);
bool candidate_identify(Assemblers *assemblers, size_t index, Toolchain *toolchain,
                        Assembly *failure);

/* Whether there is a driver with a device of the chip. */
bool toolchain_for_device(Assemblers *assemblers, unsigned sm, Toolchain *driver);

/* As supervisor_run, and checks that a success left a whole cubin, and that the program was still
 * the one identified. */
bool assemblers_assemble(Assemblers *assemblers, const AssemblerTask *task, AssemblerReply *reply,
                         Assembly *failure);

void append_replacing(Writer *writer, Span text, const char *old, const char *new);

#endif
