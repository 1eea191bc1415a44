/* Reads the token file: lines of NAME ROLE[,ROLE]... TOKEN. */
#include "server/net/tokens.h"

#include "protocol/value.h"
#include "server/lines.h"

#include <openssl/crypto.h>
#include <stdlib.h>
#include <string.h>

enum { MIN_TOKEN_BYTES = 16, MAX_TOKEN_BYTES = 1024 };

struct Tokens {
    Token *items;
    size_t count;
};

const char *role_name(Role role) {
    switch (role) {
    case ROLE_READ:
        return "read";
    case ROLE_COMPILE:
        return "compile";
    case ROLE_WRITE:
        return "write";
    case ROLE_ADMIN:
        return "admin";
    }
    return "";
}

/* No roles, if any name is unknown. */
static unsigned parse_roles(char *list) {
    unsigned roles = 0;
    while (list) {
        const char *name = strsep(&list, ",");
        unsigned role = ROLE_ADMIN;
        while (role && strcmp(name, role_name((Role)role)) != 0)
            role >>= 1;
        if (!role)
            return 0;
        roles |= role == ROLE_ADMIN ? ROLES_ALL : role;
    }
    return roles;
}

enum { WORD_NAME, WORD_ROLES, WORD_SECRET, WORD_COUNT };

/* Closes the gaps in "read, compile". */
static void join_roles(char *roles) {
    roles += strspn(roles, " \t");
    char *end = roles + strcspn(roles, " \t");
    while (*end && end[-1] == ',') {
        const char *next = end + strspn(end, " \t");
        memmove(end, next, strlen(next) + 1);
        end += strcspn(end, " \t");
    }
}

static const char *split_line(char *line, FileValue words[WORD_COUNT]) {
    for (int word = 0; word < WORD_COUNT; word++) {
        if (word == WORD_ROLES)
            join_roles(line);
        const char *wrong = value_take(&line, VALUE_WORD, &words[word]);
        if (wrong)
            return wrong;
    }
    if (!*words[WORD_SECRET].text || !value_is_last(line))
        return "write NAME ROLE[,ROLE]... TOKEN, with quotes around a token that starts with # or "
               ";";
    return NULL;
}

static const char *read_token(void *context, const char *no_name, char *line) {
    (void)no_name;
    Tokens *tokens = context;
    FileValue words[WORD_COUNT];
    const char *wrong = split_line(line, words);
    if (wrong)
        return wrong;
    const char *name = words[WORD_NAME].text;
    char *roles = words[WORD_ROLES].text;
    const char *secret = words[WORD_SECRET].text;
    size_t size = strlen(secret);
    Token token = {.digest = cache_hash(secret, size), .roles = parse_roles(roles)};
    if (snprintf(token.name, sizeof token.name, "%s", name) >= (int)sizeof token.name)
        return "a token's name may have at most 63 bytes";
    if (!token.roles)
        return "the roles are read, compile, write and admin";
    if (size < MIN_TOKEN_BYTES || size > MAX_TOKEN_BYTES)
        return "a token needs 16 to 1024 characters: make one with `openssl rand -hex 32`";
    if (tokens_find(tokens, &token.digest))
        return "an earlier line has the same token";
    Token *items = realloc(tokens->items, (tokens->count + 1) * sizeof *items);
    if (!items)
        return "out of memory";
    tokens->items = items;
    tokens->items[tokens->count++] = token;
    return NULL;
}

Tokens *tokens_load(const char *path, Problem *problem) {
    Tokens *tokens = calloc(1, sizeof *tokens);
    if (tokens ? lines_read(path, LINES_PLAIN, read_token, tokens, problem)
               : problem_set(problem, "out of memory"))
        return tokens;
    tokens_free(tokens);
    return NULL;
}

void tokens_free(Tokens *tokens) {
    if (tokens)
        free(tokens->items);
    free(tokens);
}

const Token *tokens_find(const Tokens *tokens, const CacheKey *digest) {
    const Token *found = NULL;
    for (size_t i = 0; i < tokens->count; i++) {
        if (CRYPTO_memcmp(&tokens->items[i].digest, digest, sizeof *digest) == 0)
            found = &tokens->items[i];
    }
    return found;
}
