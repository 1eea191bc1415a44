/* NVIDIA's own programs: finding them behind the shims, and asking about this machine's CUDA. */
#ifndef KILN_CLIENT_TOOLS_H
#define KILN_CLIENT_TOOLS_H

#include "client/lib/tls.h"

/* Beside each shim NAME, the link .NAME.real says what it wraps. kilnd follows it too. */
#define WRAPPED_FORMAT "%s/.%s.real"

typedef struct {
    char path[PATH_MAX];
    char memo[PATH_MAX]; /* where its hash is remembered; may be empty */
} Tool;

bool tool_is_shim(const char *path);

/* A real program of this name on PATH or in a toolkit, with links resolved. */
bool tool_search(const char *name, char path[PATH_MAX]);

/* What the running shim wraps. */
bool tool_wrapped(const char *name, Tool *tool);

/* The SHA-256 of the binary, which is how servers tell toolchains apart. */
bool tool_identity(const Tool *tool, char hex[SHA256_HEX_BYTES]);

/* Runs a program, found on PATH, and appends its stdout. True when it exits with 0. */
bool tool_output(char *const *command, Writer *output);

/* What a Python interpreter has installed; each is empty when absent. */
typedef struct {
    char triton_tools[PATH_MAX];    /* the folder of Triton's own ptxas */
    char wheel_tileiras[PATH_MAX];  /* NVIDIA's, from its wheel */
    char chosen_tileiras[PATH_MAX]; /* the one that cuTile takes ahead of PATH */
} PythonTools;

void python_tools(const char *python, PythonTools *tools);

/* The CUDA version of this machine's driver, such as 12080; 0 when there is none. */
uint32_t driver_version(void);

#endif
