/* Which file is "the" ptxas or nvcc. Client and server must agree, since its hash names it. */
#ifndef KILN_PROTOCOL_PROGRAM_H
#define KILN_PROTOCOL_PROGRAM_H

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>

bool program_is_script(const char *path);

/* Distributions and container images put scripts on PATH that only say `exec /the/program "$@"`.
 * Gives the program behind any such scripts, or else `path` itself. A script that does anything
 * more is a program in its own right. */
void program_behind(const char *path, char program[PATH_MAX]);

/* The same, with links followed too. False when there is no such file. */
bool program_resolve(const char *path, char program[PATH_MAX]);

#define PROGRAM_PART_LIMIT 8

/* The files that decide what a program makes, the program itself first. The others are the
 * assembler and libraries that tileiras finds beside itself, and whatever a script declares:
 *
 *     # kiln-depends: /opt/cuda/bin/ptxas /etc/ptxas.flags
 *
 * A program's identity is the SHA-256 of its one part, or else of its parts' SHA-256s in hex. */
typedef struct {
    char paths[PROGRAM_PART_LIMIT][PATH_MAX];
    size_t count;
    bool is_incomplete; /* a declared file is missing, or there are too many */
} ProgramParts;

/* Sees through forwarding scripts. For a large binary it opens nothing. */
void program_parts(const char *path, ProgramParts *parts);

/* Whether a script hides some of what runs, so that no identity could stand for the results. */
bool program_is_opaque(const ProgramParts *parts);

#define OPAQUE_ADVICE                                                                        \
    "name the real program, or list every file that the script runs or reads in a comment, " \
    "`# kiln-depends: /PATH...`"

#endif
