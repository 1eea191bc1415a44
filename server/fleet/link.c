/* Connecting to Valkey, and moving hiredis's bytes over a socket or TLS. */
#include "server/fleet/link.h"

#include "server/net/tls.h"

#include <ctype.h>
#include <errno.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#define DEFAULT_PORT 6379
#define REPLY_LIMIT_BYTES ((size_t)128 << 20)

/* A large value may take longer than the timeout, as long as it moves at least this fast. */
#define SLOWEST_BYTES_PER_MS 10000

struct ValkeyLink {
    int socket;
    SSL *session;
    redisReader *reader;
    redisReply *reply;
    Writer unsent;
    size_t replies_due;
    uint32_t timeout_ms;
    uint32_t extra_ms;
    int64_t deadline_ms;
    bool failed;
    bool refused;
    char failure[256];
    char refusal[256];
};

int64_t fleet_now_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static bool percent_decode(const char *start, const char *end, char *decoded, size_t capacity) {
    size_t size = 0;
    for (const char *cursor = start; cursor < end; cursor++) {
        char letter = *cursor;
        if (letter == '%' && end - cursor > 2 && isxdigit((unsigned char)cursor[1]) &&
            isxdigit((unsigned char)cursor[2])) {
            letter = (char)strtol((char[]){cursor[1], cursor[2], '\0'}, NULL, 16);
            cursor += 2;
        }
        if (size + 1 == capacity || letter == '\0')
            return false;
        decoded[size++] = letter;
    }
    decoded[size] = '\0';
    return true;
}

/* As redis-cli reads it, a lone word is a password. */
static bool parse_login(const char *start, const char *end, Endpoint *endpoint) {
    const char *colon = memchr(start, ':', (size_t)(end - start));
    return percent_decode(start, colon ? colon : start, endpoint->user, sizeof endpoint->user) &&
           percent_decode(colon ? colon + 1 : start, end, endpoint->password,
                          sizeof endpoint->password);
}

static bool parse_place(const char *text, Endpoint *endpoint) {
    int length = (int)strcspn(text, "/");
    char *end = (char *)text + length;
    if (*end == '/')
        endpoint->database = (unsigned)strtoul(end + 1, &end, 10);
    char place[300];
    const char *colon = memrchr(text, ':', (size_t)length);
    bool has_port = colon && text[length - 1] != ']';
    snprintf(place, sizeof place, has_port ? "%.*s" : "%.*s:%d", length, text, DEFAULT_PORT);
    Address address;
    if (*end || address_parse_host_port(place, &address))
        return false;
    memcpy(endpoint->host, address.host, sizeof endpoint->host);
    endpoint->port = address.port;
    return true;
}

bool endpoint_parse(const char *url, Endpoint *endpoint, Problem *problem) {
    endpoint->secure = strncmp(url, "rediss://", strlen("rediss://")) == 0;
    bool valid = endpoint->secure || strncmp(url, "redis://", strlen("redis://")) == 0;
    if (valid) {
        const char *rest = strstr(url, "://") + strlen("://");
        const char *at = strrchr(rest, '@');
        valid =
            (!at || parse_login(rest, at, endpoint)) && parse_place(at ? at + 1 : rest, endpoint);
    }
    return valid || problem_set(problem, "--fleet must be redis://[[USER]:PASSWORD@]HOST[:PORT]"
                                         "[/DATABASE], or the same with rediss://");
}

size_t endpoint_resolve(const Endpoint *endpoint, SocketAddress *addresses, size_t capacity,
                        Problem *problem) {
    char port[8];
    snprintf(port, sizeof port, "%u", endpoint->port);
    struct addrinfo *found;
    int error =
        getaddrinfo(endpoint->host, port, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);
    if (error != 0)
        return problem_set(problem, "%s", gai_strerror(error));
    size_t count = 0;
    for (const struct addrinfo *each = found; each && count < capacity; each = each->ai_next) {
        memcpy(&addresses[count].storage, each->ai_addr, each->ai_addrlen);
        addresses[count++].size = each->ai_addrlen;
    }
    freeaddrinfo(found);
    return count;
}

static bool fail(ValkeyLink *link, const char *reason) {
    if (!link->failed)
        snprintf(link->failure, sizeof link->failure, "%s", reason);
    link->failed = true;
    return false;
}

/* After a read or write that moved nothing: waits until it is worth trying again. */
static bool await(ValkeyLink *link, ssize_t result, short events) {
    if (result == 0)
        return fail(link, "it closed the connection");
    if (errno != EAGAIN && errno != EINTR && errno != EINPROGRESS)
        return fail(link, errno == EPROTO ? tls_failure(link->session) : strerror(errno));
    if (link->session)
        events = SSL_want_write(link->session) ? POLLOUT : POLLIN;
    int64_t left_ms = link->deadline_ms - fleet_now_ms();
    /* Even when late, look once: it may be this thread that was held up. */
    return poll(&(struct pollfd){link->socket, events}, 1, left_ms > 0 ? (int)left_ms : 0) != 0 ||
           fail(link, "it did not answer in time");
}

static bool flush(ValkeyLink *link) {
    if (link->unsent.failed)
        return fail(link, "out of memory");
    if (link->unsent.size == 0)
        return true;
    link->deadline_ms = fleet_now_ms() + link->timeout_ms + link->extra_ms +
                        (int64_t)(link->unsent.size / SLOWEST_BYTES_PER_MS);
    link->extra_ms = 0;
    for (size_t sent = 0; sent < link->unsent.size;) {
        const char *data = link->unsent.data + sent;
        size_t size = link->unsent.size - sent;
        ssize_t result = link->session ? tls_write(link->session, data, size)
                                       : send(link->socket, data, size, MSG_NOSIGNAL);
        if (result > 0)
            sent += (size_t)result;
        else if (!await(link, result, POLLOUT))
            return false;
    }
    writer_free(&link->unsent);
    link->unsent = (Writer){0};
    return true;
}

static bool feed_reader(ValkeyLink *link, size_t *received) {
    char block[16 << 10];
    ssize_t result = link->session ? tls_read(link->session, block, sizeof block)
                                   : recv(link->socket, block, sizeof block, 0);
    if (result <= 0)
        return await(link, result, POLLIN);
    *received += (size_t)result;
    link->deadline_ms += result / SLOWEST_BYTES_PER_MS;
    if (*received > REPLY_LIMIT_BYTES)
        return fail(link, "its reply is too large");
    return redisReaderFeed(link->reader, block, (size_t)result) == REDIS_OK ||
           fail(link, link->reader->errstr);
}

/* After a failover, the connection may lead to a replica, and only a new one finds the primary. */
static bool means_replica(const char *error) {
    static const char *const codes[] = {"READONLY ", "MASTERDOWN ", "LOADING "};
    for (size_t i = 0; i < sizeof codes / sizeof *codes; i++) {
        if (strncmp(error, codes[i], strlen(codes[i])) == 0)
            return true;
    }
    return false;
}

const redisReply *link_receive(ValkeyLink *link) {
    freeReplyObject(link->reply);
    link->reply = NULL;
    size_t received = 0;
    void *reply = NULL;
    for (bool sound = !link->failed && flush(link); sound && !reply;) {
        if (redisReaderGetReply(link->reader, &reply) != REDIS_OK)
            sound = fail(link, link->reader->errstr);
        else if (!reply)
            sound = feed_reader(link, &received);
    }
    link->reply = reply;
    link->replies_due -= reply != NULL;
    if (reply && link->reply->type == REDIS_REPLY_ERROR) {
        link->refused = true;
        snprintf(link->refusal, sizeof link->refusal, "%s", link->reply->str);
        if (means_replica(link->reply->str))
            fail(link, link->reply->str);
    }
    return link->reply;
}

bool link_settle(ValkeyLink *link) {
    while (!link->failed && link->replies_due > 0)
        link_receive(link);
    freeReplyObject(link->reply);
    link->reply = NULL;
    return !link->failed;
}

static void queue_command(ValkeyLink *link, char *command, long long size) {
    if (size < 0) {
        fail(link, "out of memory");
        return;
    }
    writer_append(&link->unsent, command, (size_t)size);
    link->replies_due++;
    redisFreeCommand(command);
}

void link_send(ValkeyLink *link, const char *format, ...) {
    char *command = NULL;
    va_list arguments;
    va_start(arguments, format);
    int size = redisvFormatCommand(&command, format, arguments);
    va_end(arguments);
    queue_command(link, command, size);
}

void link_send_words(ValkeyLink *link, const char **words, size_t count) {
    char *command = NULL;
    long long size = redisFormatCommandArgv(&command, (int)count, words, NULL);
    queue_command(link, command, size);
}

void link_allow(ValkeyLink *link, uint32_t extra_ms) {
    link->extra_ms = extra_ms;
}

static bool connect_socket(ValkeyLink *link, const SocketAddress *address) {
    link->socket =
        socket(address->storage.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (link->socket < 0)
        return fail(link, strerror(errno));
    setsockopt(link->socket, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    link->deadline_ms = fleet_now_ms() + link->timeout_ms;
    if (connect(link->socket, (const struct sockaddr *)&address->storage, address->size) != 0 &&
        !await(link, -1, POLLOUT))
        return false;
    int error = 0;
    getsockopt(link->socket, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof error});
    return error == 0 || fail(link, strerror(error));
}

static bool log_in(ValkeyLink *link, const Endpoint *endpoint) {
    if (endpoint->user[0])
        link_send(link, "AUTH %s %s", endpoint->user, endpoint->password);
    else if (endpoint->password[0])
        link_send(link, "AUTH %s", endpoint->password);
    /* What a server says to a command that it does not know quotes the arguments. */
    if (link_settle(link) && link_take_refusal(link))
        return fail(link, "it refused the user name or password");
    if (endpoint->database != 0)
        link_send(link, "SELECT %u", endpoint->database);
    /* A replica answers a ping, but not a write. Nothing has this name. */
    link_send(link, "DEL kiln:nothing");
    return link_settle(link) && (!link->refused || fail(link, link->refusal));
}

ValkeyLink *link_open(const Endpoint *endpoint, const SocketAddress *address, Problem *problem) {
    ValkeyLink *link = calloc(1, sizeof *link);
    if (!link) {
        problem_set(problem, "out of memory");
        return NULL;
    }
    link->timeout_ms = endpoint->timeout_ms;
    link->reader = redisReaderCreate();
    bool connected = connect_socket(link, address);
    if (connected && endpoint->secure)
        link->session = tls_connect(endpoint->tls, link->socket, endpoint->host);
    if (connected && (!link->reader || (endpoint->secure && !link->session)))
        connected = fail(link, "out of memory");
    if (connected && log_in(link, endpoint))
        return link;
    problem_set(problem, "%s", link->failure);
    link_close(link);
    return NULL;
}

void link_close(ValkeyLink *link) {
    if (!link)
        return;
    SSL_free(link->session);
    if (link->socket >= 0)
        close(link->socket);
    if (link->reader)
        redisReaderFree(link->reader);
    freeReplyObject(link->reply);
    writer_free(&link->unsent);
    free(link);
}

bool link_is_stale(const ValkeyLink *link) {
    return poll(&(struct pollfd){link->socket, POLLRDHUP}, 1, 0) != 0;
}

const char *link_failure(const ValkeyLink *link) {
    return link->failed ? link->failure : NULL;
}

const char *link_take_refusal(ValkeyLink *link) {
    bool refused = link->refused;
    link->refused = false;
    return refused ? link->refusal : NULL;
}

Span reply_text(const redisReply *reply) {
    bool is_text =
        reply && (reply->type == REDIS_REPLY_STRING || reply->type == REDIS_REPLY_STATUS);
    return is_text ? (Span){reply->str, reply->len} : (Span){0};
}

const redisReply *reply_element(const redisReply *reply, size_t index) {
    bool present = reply && reply->type == REDIS_REPLY_ARRAY && index < reply->elements;
    return present ? reply->element[index] : NULL;
}
