/* Parses server addresses. */
#include "protocol/protocol.h"

#include <stdlib.h>

const char *address_parse_host_port(const char *text, Address *address) {
    const char *colon = strrchr(text, ':');
    if (!colon || colon == text)
        return "write the host and port as HOST:PORT, such as 127.0.0.1:7450";
    Span host = {text, (size_t)(colon - text)};
    if (host.size > 2 && text[0] == '[' && colon[-1] == ']')
        host = (Span){text + 1, host.size - 2};
    if (host.size >= sizeof address->host)
        return "the host name is longer than 255 bytes";
    char *end;
    unsigned long port = strtoul(colon + 1, &end, 10);
    if (colon[1] < '0' || colon[1] > '9' || *end || port > UINT16_MAX)
        return "the port must be a number up to 65535";
    *address = (Address){.kind = ADDRESS_TCP, .port = (uint16_t)port};
    memcpy(address->host, host.data, host.size);
    return NULL;
}

const char *address_parse(const char *text, Address *address) {
    if (strncmp(text, "unix:", 5) == 0 && text[5]) {
        *address = (Address){.kind = ADDRESS_UNIX};
        size_t size = strlen(text + 5);
        if (size >= sizeof address->path)
            return "a socket's path may be at most 107 bytes long: choose a shorter one";
        memcpy(address->path, text + 5, size);
        return NULL;
    }
    bool tls = strncmp(text, "tls:", 4) == 0;
    if (!tls && strncmp(text, "tcp:", 4) != 0)
        return "an address is unix:PATH, tcp:HOST:PORT or tls:HOST:PORT";
    const char *problem = address_parse_host_port(text + 4, address);
    address->kind = tls ? ADDRESS_TLS : ADDRESS_TCP;
    return problem;
}
