/* Reads the operator's files, the configuration and the tokens, with inih. */
#ifndef KILN_SERVER_LINES_H
#define KILN_SERVER_LINES_H

#include "server/problem.h"

typedef enum {
    LINES_NAMED, /* each is NAME = TEXT */
    LINES_PLAIN, /* each is only text, which may hold a = too; its name is "" */
} LinesSyntax;

/* Takes the text's values with value_take. Returns null, or what is wrong with the line. It must
 * not quote it: lines may hold secrets. */
typedef const char *LineReader(void *context, const char *name, char *text);

/* Passes on each line that is neither empty nor a comment, and stops at one that is wrong. */
bool lines_read(const char *path, LinesSyntax syntax, LineReader *read_line, void *context,
                Problem *problem);

#endif
