/* Small files in which the guard remembers things. A record is found by its subject: lines of text
 * that name everything which its contents depend on. When any of that changes, so does the subject,
 * and the old record is no longer found. A damaged record, or one of another format, is absent. */
#ifndef KILN_GUARD_RECORDS_H
#define KILN_GUARD_RECORDS_H

#include "client/lib/system.h"

typedef enum {
    RECORDS_LASTING, /* under XDG_CACHE_HOME, which several machines may share */
    RECORDS_RUNTIME, /* beside the per-user server's socket, for this machine alone */
} RecordPlace;

typedef struct {
    char *contents; /* terminated; the reader may change it */
    bool is_recent; /* written in the last few minutes, so what failed then need not be retried */
    Writer file;    /* holds the contents: free it */
} Record;

bool record_read(RecordPlace place, const char *subject, Record *record);
/* Replaces the record in one step, so a reader finds the old one or the new one. */
bool record_write(RecordPlace place, const char *subject, const Writer *contents);

/* Waits until no other process of this user on this machine holds the lock. Returns a descriptor
 * to close, or -1 where there is no folder for it. */
int records_lock(void);

#endif
