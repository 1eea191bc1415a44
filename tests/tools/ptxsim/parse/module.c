/* Parses a module's directives and functions, and loads its variables onto the device. */
#include "tests/tools/ptxsim/machine/tensor_memory.h"
#include "tests/tools/ptxsim/parse/parser.h"

#include <stdlib.h>

static const char KILN_HEADER[] = "// Compiled by Kiln";
static const char KILN_PARAMETER[] = " $parameter0";

/* The PTX in a cubin has lost its comments, but Kiln's names for parameters remain. */
static bool is_from_kiln(const char *text, size_t size) {
    return (size >= strlen(KILN_HEADER) && !memcmp(text, KILN_HEADER, strlen(KILN_HEADER))) ||
           memmem(text, size, KILN_PARAMETER, strlen(KILN_PARAMETER));
}

static Variable *new_parameter_area(Parser *parser, Space space) {
    Variable *area = pool_take(&parser->module->pool, 1, sizeof *area);
    *area = (Variable){.name = "parameters", .space = space, .alignment = 16};
    return area;
}

static void skip_statement(Parser *parser, const char *last) {
    while (!accept(parser, last))
        if (advance(parser).kind == TOKEN_END)
            expect(parser, last);
}

static void parse_location(Parser *parser, uint32_t line) {
    parser->source_file = parse_count(parser);
    parser->source_line = parse_count(parser);
    skip_line(parser, line);
}

/* Compilers write a path's odd bytes as three octal digits, as in C. */
static const char *unescape_path(char *path) {
    char *to = path;
    for (const char *from = path; *from; to++) {
        if (*from == '\\' && strspn(from + 1, "01234567") >= 3) {
            *to = (char)((from[1] - '0') << 6 | (from[2] - '0') << 3 | (from[3] - '0'));
            from += 4;
        } else {
            *to = *from++;
        }
    }
    *to = '\0';
    return path;
}

static void parse_source_file(Parser *parser, uint32_t line) {
    SourceFile file = {.number = parse_count(parser)};
    if (parser->token.kind != TOKEN_STRING)
        reject(parser, ".file needs a quoted path");
    file.path = unescape_path(
        pool_string(&parser->module->pool, parser->token.text + 1, parser->token.length - 2));
    *APPEND(parser->module->files) = file;
    skip_line(parser, line);
}

static void parse_statement(Parser *parser) {
    if (at_declaration(parser)) {
        parse_declaration(parser, false);
        return;
    }
    Token first = token_is(parser->token, "@") ? advance(parser) : expect_word(parser);
    if (token_is(first, ".loc"))
        parse_location(parser, first.line);
    else if (token_is(first, ".pragma"))
        skip_statement(parser, ";");
    else if (token_is(first, ".branchtargets"))
        parse_branch_targets(parser);
    else if (accept(parser, ":"))
        symbol_add(parser, parser->scope, first, SYMBOL_LABEL)->number =
            (int32_t)parser->module->code.count;
    else
        parse_instruction(parser, first);
}

static void resolve_jumps(Parser *parser) {
    for (uint32_t i = 0; i < parser->jumps.count; i++) {
        const Jump *jump = &parser->jumps.items[i];
        const Symbol *symbol = symbol_find(parser, jump->scope, jump->label);
        if (!symbol || symbol->kind != SYMBOL_LABEL) {
            parser->token.line = jump->label.line;
            reject(parser, "'%.*s' is not a label", TOKEN_TEXT(jump->label));
        }
        parser->module->code.items[jump->pc].target = (uint32_t)symbol->number;
    }
    parser->jumps.count = 0;
}

static void parse_body(Parser *parser, Function *function) {
    function->first_pc = parser->module->code.count;
    parser->source_line = 0;
    uint32_t outside = parser->scope;
    expect(parser, "{");
    scope_open(parser);
    while (parser->scope != outside) {
        if (accept(parser, "{"))
            scope_open(parser);
        else if (accept(parser, "}"))
            scope_close(parser);
        else if (!accept(parser, ";"))
            parse_statement(parser);
    }
    add_final_return(parser);
    resolve_jumps(parser);
    function->end_pc = parser->module->code.count;
    function->is_defined = true;
}

static uint32_t parse_dimensions(Parser *parser, uint32_t sizes[3]) {
    sizes[0] = parse_count(parser);
    sizes[1] = accept(parser, ",") ? parse_count(parser) : 1;
    sizes[2] = accept(parser, ",") ? parse_count(parser) : 1;
    return sizes[0] * sizes[1] * sizes[2];
}

static void parse_tuning(Parser *parser, Function *function) {
    SimKernel *kernel = &function->kernel;
    uint32_t sizes[3];
    for (;;) {
        if (accept(parser, ".reqntid"))
            parse_dimensions(parser, kernel->required_block);
        else if (accept(parser, ".maxntid"))
            kernel->max_threads = parse_dimensions(parser, sizes);
        else if (accept(parser, ".reqnctapercluster"))
            parse_dimensions(parser, kernel->required_cluster);
        else if (accept(parser, ".explicitcluster"))
            kernel->needs_cluster = true;
        else if (accept(parser, ".blocksareclusters"))
            kernel->blocks_are_clusters = true;
        else if (accept(parser, ".maxnreg"))
            function->max_registers = parse_count(parser);
        else if (accept(parser, ".minnctapersm"))
            function->min_blocks = parse_count(parser);
        else if (accept(parser, ".maxnctapersm") || accept(parser, ".maxclusterrank"))
            parse_count(parser);
        else if (accept(parser, ".pragma"))
            skip_statement(parser, ";");
        else if (!accept(parser, ".noreturn"))
            return;
    }
}

/* Calls that followed a prototype must reach the definition. */
static void name_function(Parser *parser, Function *function, Token name) {
    function->kernel.name = pool_string(&parser->module->pool, name.text, name.length);
    Symbol *symbol = symbol_in_scope(parser, SCOPE_MODULE, name.text, name.length);
    if (!symbol || symbol->kind != SYMBOL_FUNCTION || symbol->function->is_defined)
        symbol = symbol_add(parser, SCOPE_MODULE, name, SYMBOL_FUNCTION);
    for (uint32_t i = 0; symbol->function && i < parser->module->calls.count; i++)
        if (parser->module->calls.items[i]->callee == symbol->function)
            parser->module->calls.items[i]->callee = function;
    symbol->function = function;
}

static void parse_function(Parser *parser, bool is_kernel) {
    SimModule *module = parser->module;
    Function *function = pool_take(&module->pool, 1, sizeof *function);
    *APPEND(module->functions) = function;
    parser->function = function;
    function->is_kernel = is_kernel;
    function->parameter_area = new_parameter_area(parser, is_kernel ? SPACE_PARAM : SPACE_LOCAL);
    scope_open(parser);
    function->link = registers_add(parser, (Token){TOKEN_WORD, "the link", 8}, 1, false, 32);
    function->first_register = function->link + 1;

    parse_parameter_list(parser, &function->results);
    name_function(parser, function, expect_word(parser));
    parse_parameter_list(parser, &function->arguments);
    parse_tuning(parser, function);
    if (is_kernel) {
        function->kernel.module = module;
        function->kernel.parameters = function->parameters.items;
        function->kernel.parameter_count = function->parameters.count;
        function->kernel.parameter_bytes = (uint32_t)function->parameter_area->size_bytes;
        function->parameter_area = new_parameter_area(parser, SPACE_LOCAL);
        parser->scopes.items[parser->scope].parameter_bytes = 0;
    }
    if (!accept(parser, ";"))
        parse_body(parser, function);
    function->end_register = (Register)module->register_bits.count;
    scope_close(parser);
    parser->function = NULL;
}

static void parse_top_level(Parser *parser) {
    uint32_t line = parser->token.line;
    bool external = accept(parser, ".extern");
    (void)(accept(parser, ".visible") || accept(parser, ".weak") || accept(parser, ".common"));
    if (at_declaration(parser)) {
        parse_declaration(parser, external);
    } else if (token_is(parser->token, ".entry") || token_is(parser->token, ".func")) {
        parse_function(parser, token_is(advance(parser), ".entry"));
    } else if (accept(parser, ".target")) {
        do
            expect_word(parser);
        while (accept(parser, ","));
    } else if (accept(parser, ".address_size")) {
        expect(parser, "64");
    } else if (accept(parser, ".file")) {
        parse_source_file(parser, line);
    } else if (accept(parser, ".section")) {
        skip_statement(parser, "}");
    } else if (accept(parser, ".pragma")) {
        skip_statement(parser, ";");
    } else {
        reject(parser, "unknown directive '%.*s'", TOKEN_TEXT(parser->token));
    }
}

static void declare_special_registers(Parser *parser) {
#define X(id, name) name,
    static const char *const NAMES[] = { SPECIAL_REGISTERS(X) };
#undef X
    for (size_t i = 0; i < LENGTH_OF(NAMES); i++)
        registers_add(parser, (Token){TOKEN_WORD, NAMES[i], (uint32_t)strlen(NAMES[i])}, 1, false,
                      32);
}

static void load_globals(const Parser *parser) {
    SimModule *module = parser->module;
    for (uint32_t i = 0; i < module->globals.count; i++) {
        Variable *variable = module->globals.items[i];
        variable->address = device_map(module->device, variable->bytes, variable->size_bytes,
                                       variable->name, variable->space);
    }
    for (uint32_t i = 0; i < parser->pointers.count; i++) {
        const Reference *pointer = &parser->pointers.items[i];
        uint64_t address = pointer->variable->address + (uint64_t)pointer->addend;
        memcpy(pointer->bytes, &address, sizeof address);
    }
    for (uint32_t i = 0; i < module->functions.count; i++)
        if (module->functions.items[i]->is_kernel)
            measure_static_shared(module->functions.items[i]);
}

static bool parse_module(Parser *parser) {
    if (setjmp(parser->failed))
        return false;
    for (unsigned i = 0; i < SCOPE_COUNT_AT_START; i++)
        *APPEND(parser->scopes) = (Scope){SCOPE_MODULE};
    declare_special_registers(parser);
    advance(parser);
    expect(parser, ".version");
    parse_literal(parser);
    while (parser->token.kind != TOKEN_END)
        parse_top_level(parser);
    load_globals(parser);
    find_multiply_registers(parser->module);
    find_loaded_registers(parser->module);
    return true;
}

SimModule *sim_module_load(SimDevice *device, const char *text, size_t size, SimError *error) {
    SimModule *module = allocate(1, sizeof *module);
    module->device = device;
    module->is_from_kiln = is_from_kiln(text, size);
    Parser parser = {.module = module, .error = error, .next = text, .end = text + size, .line = 1};
    parser.bucket_mask = 255;
    while (parser.bucket_mask < size / 64)
        parser.bucket_mask = 2 * parser.bucket_mask + 1;
    parser.buckets = pool_take(&parser.scratch, parser.bucket_mask + 1, sizeof(Symbol *));
    bool parsed = parse_module(&parser);
    pool_free(&parser.scratch);
    free(parser.scopes.items);
    free(parser.jumps.items);
    free(parser.operands.items);
    free(parser.pointers.items);
    if (parsed)
        return module;
    sim_module_unload(module);
    return NULL;
}

void sim_module_unload(SimModule *module) {
    for (uint32_t i = 0; i < module->globals.count; i++)
        sim_device_unmap(module->device, module->globals.items[i]->address);
    for (uint32_t i = 0; i < module->functions.count; i++) {
        Function *function = module->functions.items[i];
        free(function->arguments.items);
        free(function->results.items);
        free(function->parameters.items);
        free(function->references.items);
    }
    for (uint32_t i = 0; i < module->calls.count; i++) {
        free(module->calls.items[i]->arguments.items);
        free(module->calls.items[i]->results.items);
    }
    free(module->code.items);
    free(module->constants.items);
    free(module->register_bits.items);
    free(module->register_names.items);
    free(module->functions.items);
    free(module->globals.items);
    free(module->calls.items);
    free(module->files.items);
    pool_free(&module->pool);
    free(module);
}

const SimKernel *sim_module_kernel(const SimModule *module, uint32_t index) {
    for (uint32_t i = 0; i < module->functions.count; i++) {
        const Function *function = module->functions.items[i];
        if (function->is_kernel && function->is_defined && index-- == 0)
            return &function->kernel;
    }
    return NULL;
}

const SimKernel *sim_module_find_kernel(const SimModule *module, const char *name) {
    const SimKernel *kernel = NULL;
    for (uint32_t i = 0; (kernel = sim_module_kernel(module, i)); i++)
        if (!strcmp(kernel->name, name))
            break;
    return kernel;
}
