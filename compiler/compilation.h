/* The inside of a compilation, for the interpreter, which runs the module that it has read. */
#ifndef KILN_COMPILATION_H
#define KILN_COMPILATION_H

#include "compiler/ir/ir.h"

struct Compilation {
    Job job;
    Module *module; /* null until read and verified */
    const char *canonical_file;
    CompileOutput output;
};

#endif
