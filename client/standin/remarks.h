/* A compile's remarks, in the YAML that cuTile's front ends ask tileiras for. */
#ifndef KILN_CLIENT_REMARKS_H
#define KILN_CLIENT_REMARKS_H

#include "protocol/protocol.h"

/* Appends a document for each kernel's resources and for each remark. `result` may be null. */
void remarks_as_yaml(Writer *text, const msgpack_object *result);

#endif
