/* Blocking connections to Valkey or Redis, on which every exchange has a deadline.
 *
 *     link_send(link, "GET %s", name);
 *     link_send(link, "DEL %s", other);
 *     redisReply *value = link_receive(link);    // null once anything has failed
 *
 * hiredis writes the commands and parses the replies. The socket is ours, for the sake of TLS. */
#ifndef KILN_SERVER_FLEET_LINK_H
#define KILN_SERVER_FLEET_LINK_H

#include "protocol/protocol.h"
#include "server/problem.h"

#include <hiredis/hiredis.h>
#include <openssl/ssl.h>
#include <sys/socket.h>

/* redis[s]://[[USER]:PASSWORD@]HOST[:PORT][/DATABASE] */
typedef struct {
    bool secure;
    char user[256];
    char password[1024];
    char host[256];
    uint16_t port;
    unsigned database;
    SSL_CTX *tls;
    uint32_t timeout_ms;
} Endpoint;

/* What is wrong never quotes the URL, which may hold a password. */
bool endpoint_parse(const char *url, Endpoint *endpoint, Problem *problem);

typedef struct {
    struct sockaddr_storage storage;
    socklen_t size;
} SocketAddress;

/* Has no deadline, so no compile may wait for it. Returns how many it found. */
size_t endpoint_resolve(const Endpoint *endpoint, SocketAddress *addresses, size_t capacity,
                        Problem *problem);

typedef struct ValkeyLink ValkeyLink;

/* Connects and logs in. It fails on a read-only replica, as does a link whose Valkey becomes one.
 */
ValkeyLink *link_open(const Endpoint *endpoint, const SocketAddress *address, Problem *problem);
void link_close(ValkeyLink *link);

/* Queues a command, in the format of redisCommand. */
void link_send(ValkeyLink *link, const char *format, ...);
void link_send_words(ValkeyLink *link, const char **words, size_t count);

/* Gives the commands that are queued this much longer, for one that blocks. */
void link_allow(ValkeyLink *link, uint32_t extra_ms);

/* The next reply, valid until the next call. */
const redisReply *link_receive(ValkeyLink *link);

/* Takes every reply still due. Returns whether the link is sound. */
bool link_settle(ValkeyLink *link);

/* Whether the other side has hung up on an idle link. */
bool link_is_stale(const ValkeyLink *link);

/* Why the link failed, or null. */
const char *link_failure(const ValkeyLink *link);

/* The last error that a command was answered with, or null. Forgets it. */
const char *link_take_refusal(ValkeyLink *link);

/* Each accepts null, and gives null for any other type. */
Span reply_text(const redisReply *reply);
const redisReply *reply_element(const redisReply *reply, size_t index);

int64_t fleet_now_ms(void);

#endif
