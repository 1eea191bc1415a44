/* Opens listening sockets and accepts from them. */
#include "server/net/listener.h"

#include "protocol/user.h"
#include "server/log.h"
#include "server/monitor/http.h"
#include "server/net/connection.h"
#include "server/net/systemd.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <netdb.h>
#include <stdlib.h>
#include <unistd.h>

enum { ACCEPTS_PER_TURN = 32, MAX_BACKLOG = 65536 };

typedef enum { SERVICE_PLAIN, SERVICE_TLS, SERVICE_METRICS } Service;

typedef struct {
    Server *server;
    Link link;
    uv_poll_t poll;
    int fd;
    bool uses_tls;
    bool is_inherited;
    bool is_paused;
    SocketClaim claim;
} Listener;

static bool check_exposure(const Config *config, Service service, const struct sockaddr *address,
                           const char *name, Problem *problem) {
    if (service == SERVICE_TLS && !config->tls_cert)
        return problem_set(problem, "%s needs --tls-cert and --tls-key", name);
    if (address_is_loopback(address))
        return true;
    if (service == SERVICE_METRICS)
        return config->allow_insecure_metrics ||
               problem_set(problem,
                           "metrics on %s would show kernel names and errors to the network: use "
                           "127.0.0.1, or accept that with --allow-insecure-metrics",
                           name);
    bool authenticates = config->token_file || config->tls_client_ca;
    return (service == SERVICE_TLS && authenticates) || config->allow_insecure_remote ||
           problem_set(problem,
                       "%s is beyond loopback, which needs TLS and authentication: use a tls: "
                       "address with --token-file or --tls-client-ca, or accept the risk with "
                       "--allow-insecure-remote",
                       name);
}

/* Null unless the service may listen on every address of the host. */
static struct addrinfo *resolve(const Config *config, Service service, const Address *address,
                                const char *name, Problem *problem) {
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    struct addrinfo *found;
    char port[8];
    snprintf(port, sizeof port, "%u", address->port);
    int error = getaddrinfo(address->host, port, &hints, &found);
    if (error) {
        problem_set(problem, "cannot listen on %s: %s", name, gai_strerror(error));
        return NULL;
    }
    for (const struct addrinfo *each = found; each; each = each->ai_next) {
        if (!check_exposure(config, service, each->ai_addr, name, problem)) {
            freeaddrinfo(found);
            return NULL;
        }
    }
    return found;
}

static bool parse(const char *name, bool is_metrics, Address *address, Service *service,
                  Problem *problem) {
    const char *wrong =
        is_metrics ? address_parse_host_port(name, address) : address_parse(name, address);
    if (wrong)
        return problem_set(problem, "cannot listen on %s: %s", name, wrong);
    *service = is_metrics                     ? SERVICE_METRICS
               : address->kind == ADDRESS_TLS ? SERVICE_TLS
                                              : SERVICE_PLAIN;
    return true;
}

static bool check_address(const Config *config, const char *name, bool is_metrics,
                          Problem *problem) {
    Address address;
    Service service = SERVICE_PLAIN;
    if (!parse(name, is_metrics, &address, &service, problem))
        return false;
    if (address.kind == ADDRESS_UNIX)
        return true;
    struct addrinfo *found = resolve(config, service, &address, name, problem);
    if (!found)
        return false;
    freeaddrinfo(found);
    return true;
}

bool listeners_check(const Config *config, Problem *problem) {
    if (config->socket_group && !getgrnam(config->socket_group))
        return problem_set(problem, "--socket-group: there is no group %s", config->socket_group);
    if (config->tls_client_ca && !config->tls_cert)
        return problem_set(problem, "--tls-client-ca needs --tls-cert and --tls-key");
    for (size_t i = 0; i < config->listen.count; i++) {
        if (!check_address(config, config->listen.items[i], false, problem))
            return false;
    }
    return !config->metrics || check_address(config, config->metrics, true, problem);
}

static void accept_waiting(Listener *listener, int limit) {
    for (int count = 0; count < limit; count++) {
        int fd = accept4(listener->fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
        if (fd >= 0) {
            listener->is_paused = false;
            connection_open(listener->server, fd, listener->uses_tls);
        } else if (errno == EMFILE || errno == ENFILE || errno == ENOBUFS || errno == ENOMEM) {
            /* The socket stays readable, so watching it would spin. */
            if (!listener->is_paused)
                LOG(LOG_WARNING, "cannot accept for now", LOG_TEXT("cause", strerror(errno)));
            listener->is_paused = true;
            uv_poll_stop(&listener->poll);
            return;
        } else if (errno != ECONNABORTED && errno != EINTR) {
            return;
        }
    }
}

static void on_connection(uv_poll_t *handle, int status, int events) {
    (void)status;
    (void)events;
    accept_waiting(handle->data, ACCEPTS_PER_TURN);
}

void listeners_resume(Server *server) {
    LIST_EACH(link, &server->listeners) {
        Listener *listener = LIST_ITEM(link, Listener, link);
        if (!uv_is_active((uv_handle_t *)&listener->poll))
            uv_poll_start(&listener->poll, UV_READABLE, on_connection);
    }
}

static void log_address(int fd, Service service) {
    static const char *const schemes[] = {"tcp:", "tls:", "http://"};
    struct sockaddr_storage address = {0};
    socklen_t size = sizeof address;
    char host[64] = "";
    char port[8] = "";
    char text[160];
    getsockname(fd, (struct sockaddr *)&address, &size);
    if (address.ss_family == AF_UNIX) {
        snprintf(text, sizeof text, "unix:%s", ((struct sockaddr_un *)&address)->sun_path);
    } else {
        getnameinfo((struct sockaddr *)&address, size, host, sizeof host, port, sizeof port,
                    NI_NUMERICHOST | NI_NUMERICSERV);
        snprintf(text, sizeof text, strchr(host, ':') ? "%s[%s]:%s" : "%s%s:%s", schemes[service],
                 host, port);
    }
    LOG(LOG_INFO, "listening", LOG_TEXT("address", text));
}

/* Takes over the socket and the claim in `settings`. */
static ListenResult add_listener(Server *server, Service service, Listener settings,
                                 Problem *problem) {
    log_address(settings.fd, service);
    if (service == SERVICE_METRICS)
        return http_start(server, settings.fd, problem) ? LISTEN_OPEN : LISTEN_FAILED;
    Listener *listener = malloc(sizeof *listener);
    if (listener)
        *listener = settings;
    if (!listener || uv_poll_init(&server->loop, &listener->poll, settings.fd) != 0) {
        problem_set(problem, "cannot listen: out of memory or file descriptors");
        unix_socket_release(&settings.claim);
        close(settings.fd);
        free(listener);
        return LISTEN_FAILED;
    }
    listener->server = server;
    listener->uses_tls = service == SERVICE_TLS;
    listener->poll.data = listener;
    list_append(&server->listeners, &listener->link);
    uv_poll_start(&listener->poll, UV_READABLE, on_connection);
    return LISTEN_OPEN;
}

static ListenResult listen_unix(Server *server, const char *path, Problem *problem) {
    LIST_EACH(link, &server->listeners) {
        if (strcmp(LIST_ITEM(link, Listener, link)->claim.address.sun_path, path) == 0)
            return LISTEN_OPEN;
    }
    Listener settings = {0};
    ListenResult result = unix_socket_listen(path, server->config.socket_group, &settings.claim,
                                             &settings.fd, problem);
    return result == LISTEN_OPEN ? add_listener(server, SERVICE_PLAIN, settings, problem) : result;
}

static int bind_tcp(const struct addrinfo *address) {
    int fd = socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0)
        return -1;
    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    if (bind(fd, address->ai_addr, address->ai_addrlen) == 0 && listen(fd, MAX_BACKLOG) == 0)
        return fd;
    int error = errno;
    close(fd);
    errno = error;
    return -1;
}

/* A name such as localhost may have several addresses, of which only some exist here. */
static ListenResult listen_tcp(Server *server, Service service, const Address *address,
                               const char *name, Problem *problem) {
    struct addrinfo *found = resolve(&server->config, service, address, name, problem);
    if (!found)
        return LISTEN_FAILED;
    ListenResult result = LISTEN_FAILED;
    for (const struct addrinfo *each = found; each; each = each->ai_next) {
        int fd = bind_tcp(each);
        int error = errno;
        if (fd >= 0)
            result = add_listener(server, service, (Listener){.fd = fd}, problem);
        else
            problem_set(problem, "cannot listen on %s: %s", name, strerror(error));
        if (fd < 0 ? error == EADDRINUSE : result != LISTEN_OPEN || service == SERVICE_METRICS)
            break;
    }
    freeaddrinfo(found);
    return result;
}

static ListenResult listen_at(Server *server, const char *name, bool is_metrics, Problem *problem) {
    Address address;
    Service service = SERVICE_PLAIN;
    if (!parse(name, is_metrics, &address, &service, problem))
        return LISTEN_FAILED;
    return address.kind == ADDRESS_UNIX ? listen_unix(server, address.path, problem)
                                        : listen_tcp(server, service, &address, name, problem);
}

static ListenResult adopt(Server *server, int index, Problem *problem) {
    int fd = SYSTEMD_FIRST_SOCKET + index;
    Span name = systemd_socket_name(index);
    Service service = span_is(name, "tls")       ? SERVICE_TLS
                      : span_is(name, "metrics") ? SERVICE_METRICS
                                                 : SERVICE_PLAIN;
    struct sockaddr_storage address = {0};
    socklen_t size = sizeof address;
    if (getsockname(fd, (struct sockaddr *)&address, &size) != 0) {
        problem_set(problem, "descriptor %d from systemd is not a socket", fd);
        return LISTEN_FAILED;
    }
    if (!check_exposure(&server->config, service, (struct sockaddr *)&address,
                        "a socket from systemd", problem))
        return LISTEN_FAILED;
    fcntl(fd, F_SETFD, FD_CLOEXEC);
    return add_listener(server, service, (Listener){.fd = fd, .is_inherited = true}, problem);
}

static ListenResult listen_by_default(Server *server, Problem *problem) {
    Address address;
    const char *wrong = user_address(&address);
    if (!wrong)
        return listen_unix(server, address.path, problem);
    problem_set(problem, "%s", wrong);
    return LISTEN_FAILED;
}

ListenResult listeners_open(Server *server, Problem *problem) {
    const Config *config = &server->config;
    if (config->serve_fd >= 0) {
        fcntl(config->serve_fd, F_SETFD, FD_CLOEXEC);
        problem_set(problem, "cannot serve descriptor %d: give a connected socket",
                    config->serve_fd);
        return connection_open(server, config->serve_fd, false) ? LISTEN_OPEN : LISTEN_FAILED;
    }
    /* The client that started this server waits at the user's socket, whatever the settings add. */
    ListenResult result = config->on_demand ? listen_by_default(server, problem) : LISTEN_OPEN;
    for (int i = 0; result == LISTEN_OPEN && i < systemd_socket_count(); i++)
        result = adopt(server, i, problem);
    for (size_t i = 0; result == LISTEN_OPEN && i < config->listen.count; i++)
        result = listen_at(server, config->listen.items[i], false, problem);
    if (result == LISTEN_OPEN && list_is_empty(&server->listeners))
        result = listen_by_default(server, problem);
    if (result == LISTEN_OPEN && config->metrics && !server->http)
        result = listen_at(server, config->metrics, true, problem);
    return result;
}

static void on_closed(uv_handle_t *handle) {
    free(handle->data);
}

void listeners_close(Server *server) {
    for (Link *link; (link = list_pop(&server->listeners));) {
        Listener *listener = LIST_ITEM(link, Listener, link);
        unix_socket_release(&listener->claim);
        /* systemd keeps an inherited socket, and its queue, for the next server. */
        if (!listener->is_inherited && server->started_ms)
            accept_waiting(listener, MAX_BACKLOG);
        uv_close((uv_handle_t *)&listener->poll, on_closed);
        close(listener->fd);
    }
}
