/* KILN_DISABLE: the techniques that the user has switched off by hand. */
#ifndef KILN_GUARD_DISABLE_H
#define KILN_GUARD_DISABLE_H

#include "compiler/target.h"

/* Adds the variable's techniques. Returns null, or a message that lists the valid names. */
const char *disable_from_environment(Features *disabled);

#endif
