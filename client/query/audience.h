/* The servers that a command acts on: the client's own or, with --fleet, all of its fleet.
 *
 *     Audience audience;
 *     int status = audience_open(&audience, call);
 *     put_uint(audience_begin(&audience, "ls", NULL), "limit", 10);
 *     status = audience_call(&audience);
 *     ... each audience.members[i].result, which is null for a server that has failed ...
 *     return audience_close(&audience, status);
 *
 * The client talks only to its own server, which passes requests on through Valkey. */
#ifndef KILN_CLIENT_QUERY_AUDIENCE_H
#define KILN_CLIENT_QUERY_AUDIENCE_H

#include "client/query/filter.h"

typedef struct {
    char *id;
    char *name;
    char *failure;                /* once it has failed, it is asked nothing more */
    const msgpack_object *result; /* of the last call; it lasts until the next */
    uint64_t entries;             /* for the command to count in */
} Member;

typedef struct {
    Invocation *call;
    bool is_fleet;
    Member *members;
    size_t count;
    msgpack_object reply;
} Audience;

extern const Option fleet_options[]; /* --fleet and --json */

/* In a fleet, each member's first result is its statistics. Close it even after a failure. */
int audience_open(Audience *audience, Invocation *call);

/* A request to one member, or to all if `only` is null. */
Writer *audience_begin(Audience *audience, const char *method, const Member *only);
int audience_call(Audience *audience);
/* Takes the members and their results from `reply`, if a fleet gave it. */
void audience_adopt(Audience *audience);

bool audience_is_whole(const Audience *audience);

/* In a fleet, adds the array of servers, each with its count of entries or its error. */
void audience_put(const Audience *audience, Writer *json, const char *key);

/* Says on stderr which servers answered. Returns `status`, or a failure if any did not. */
int audience_close(Audience *audience, int status);
void audience_free(Audience *audience); /* says nothing */

#endif
