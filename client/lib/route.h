/* The places where a session may get its work done, in the order to try them. */
#ifndef KILN_CLIENT_ROUTE_H
#define KILN_CLIENT_ROUTE_H

#include "client/lib/connection.h"

typedef enum {
    ROUTE_NAMED,   /* by --server or KILN_SERVER */
    ROUTE_SHARED,  /* the per-user server */
    ROUTE_PRIVATE, /* a child of ours: the local fallback */
} RouteKind;

typedef struct {
    RouteKind kind;
    Address address;
    char label[300]; /* the address as a user would write it */
} Route;

/* A KilnConfig completed from the environment, and the routes that it names. */
typedef struct {
    KilnConfig config; /* owns its texts */
    Route *routes;     /* the last is always the private one */
    size_t route_count;
    bool is_valid;
    Problem problem; /* why it is not valid */
} Settings;

/* False only when out of memory. Free it either way. */
bool settings_load(Settings *settings, const KilnConfig *given);
void settings_free(Settings *settings);
/* Puts them in the environment, so that a child process reaches the same servers. */
void settings_export(const Settings *settings);

/* How closely a request is tied to the first route. */
typedef enum {
    BINDING_NONE,       /* any server's answer will do */
    BINDING_SERVER,     /* it changes one server's state */
    BINDING_CONNECTION, /* it is one of several pages, and an address may hide several servers */
} Binding;

Binding route_binding(const char *method);

bool route_connect(Route *route, const KilnConfig *config, bool may_start, Connection *connection,
                   Problem *problem);

/* How long to wait for a sign of life. A build runs many clients one after another, so once one has
 * found a server silent, the next ones give it much less time for a while. */
uint32_t route_patience_ms(const Route *route, const KilnConfig *config);
void route_mark_silent(const Route *route);

#endif
