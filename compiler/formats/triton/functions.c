/* The module, its functions and calls. A public function is a kernel. */
#include <ctype.h>

#include "compiler/formats/triton/translate.h"

#define LIMIT_ALIGNMENT_BYTES (1u << 30)
#define DEFAULT_STAGES 3

typedef struct {
    const TtirOp *op;
    const FunctionType *type;
    Function *function;
    bool is_open; /* its body is being translated */
} Declaration;

typedef LIST(Parameter) Parameters;

static const TtirAttributes no_attributes;

static const TtirAttributes *parameter_attributes(const Translator *translator, const TtirOp *op,
                                                  uint32_t index) {
    if (!ttir_find(&op->attributes, "arg_attrs"))
        return &no_attributes;
    const TtirAttributes *all = &ttir_attribute(translator, op, "arg_attrs", TTIR_ARRAY)->items;
    if (index >= all->count || all->items[index].kind != TTIR_DICTIONARY)
        ttir_invalid(translator, "`arg_attrs` needs a dictionary for each parameter");
    return &all->items[index].items;
}

/* Several parameters may come from one in Python, as the members of a tuple do. */
static void add_parameter(Job *job, Parameters *parameters, NameTable *taken, Span name,
                          Type type) {
    const char *unique = job_string(job, name.data, name.size);
    while (!*unique || names_find(taken, span_of(unique)))
        unique = job_format(job, "%s_%u", unique, parameters->count);
    names_add(job, taken, span_of(unique));
    LIST_PUSH(job, *parameters, ((Parameter){unique, type}));
}

/* MLIR's two forms number the unnamed arguments differently, so those go by their position. */
static Span parameter_name(const Translator *translator, const TtirArgument *argument,
                           uint32_t position) {
    Span name = ttir_place_name(translator->parser, argument->place);
    if (name.size)
        return name;
    name = argument->name->name;
    bool is_numbered =
        name.size > 3 && memcmp(name.data, "arg", 3) == 0 && isdigit((unsigned char)name.data[3]);
    return is_numbered ? span_of(job_format(translator->job, "arg%u", position)) : name;
}

/* The types that a parameter is passed as. */
static TypeList passed_types(const Translator *translator, bool is_kernel, Type *type) {
    if (is_kernel && (*type)->kind == KIND_VIEW)
        return ttir_host_descriptor_types(translator, *type);
    return ttir_flatten_types(translator, (TypeList){type, 1});
}

static Parameters declare_parameters(const Translator *translator, const Declaration *declaration,
                                     bool is_kernel) {
    Job *job = translator->job;
    const TtirArguments *arguments = &declaration->op->regions.items->items[0]->arguments;
    if (arguments->count != declaration->type->inputs.count)
        ttir_invalid(translator, "its body and its type have different parameters");
    Parameters parameters = {0};
    NameTable taken = {0};
    for (uint32_t index = 0; index < arguments->count; index++) {
        const TtirArgument *argument = &arguments->items[index];
        const TtirAttributes *attributes = parameter_attributes(translator, declaration->op, index);
        ttir_check_attributes(translator, attributes, "tt.pointer_range");
        Span name = parameter_name(translator, argument, index);
        Type *type = &declaration->type->inputs.items[index];
        TypeList parts = passed_types(translator, is_kernel, type);
        for (uint32_t part = 0; part < parts.count; part++)
            add_parameter(job, &parameters, &taken, name, parts.items[part]);
        uint64_t divisor = ttir_divisor(translator, attributes);
        if (is_kernel && type_is_pointer(*type) && divisor > 1)
            parameters.items[parameters.count - 1].alignment_bytes =
                (uint32_t)(divisor < LIMIT_ALIGNMENT_BYTES ? divisor : LIMIT_ALIGNMENT_BYTES);
    }
    if (is_kernel && job->options.triton.scratch_parameters) {
        add_parameter(job, &parameters, &taken, span_of("global_scratch"), type_pointer(TYPE(I8)));
        add_parameter(job, &parameters, &taken, span_of("profile_scratch"), type_pointer(TYPE(I8)));
    }
    return parameters;
}

static void follow_options(Job *job, Signature *kernel) {
    const TritonOptions *options = &job->options.triton;
    kernel->program_order = true;
    kernel->contract = !options->no_contraction;
    /* Triton's default says nothing about this kernel, so Kiln chooses. */
    uint32_t stages = options->stages == DEFAULT_STAGES ? 0 : options->stages;
    if (!options->warps && !stages && !options->most_registers && options->cluster_blocks < 2)
        return;
    kernel->hints = JOB_NEW(job, Hints);
    kernel->hint_count = 1;
    kernel->hints->warps = options->warps;
    kernel->hints->stages = stages;
    kernel->hints->registers = options->most_registers;
    kernel->hints->cluster_blocks = options->cluster_blocks;
}

static bool is_public(const Translator *translator, const TtirOp *op) {
    if (!ttir_find(&op->attributes, "sym_visibility"))
        return true;
    const char *visibility = ttir_string(translator, op, "sym_visibility");
    if (strcmp(visibility, "public") != 0 && strcmp(visibility, "private") != 0)
        ttir_invalid(translator, "a function is public or private, not `%.80s`", visibility);
    return strcmp(visibility, "public") == 0;
}

static void expect_declaration(Translator *translator, const TtirOp *op) {
    ttir_begin_op(translator, op);
    if (op->results.count || op->operands.count || op->successors.count || op->regions.count != 1)
        ttir_invalid(translator, "it must have one region, and no results or operands");
}

static void declare_function(Translator *translator, const TtirOp *op) {
    Job *job = translator->job;
    translator->op = op;
    if (strcmp(op->row->name, "tt.func") != 0)
        ttir_invalid(translator, "this must stand in a function");
    expect_declaration(translator, op);
    Signature signature = {.name = ttir_string(translator, op, "sym_name"), .level = LEVEL_TILE};
    signature.location = ttir_location(translator, op);
    signature.is_kernel = is_public(translator, op);
    if (signature.is_kernel)
        follow_options(job, &signature);

    Binding *name = names_add(job, &translator->functions, span_of(signature.name));
    if (name->meaning)
        ttir_invalid(translator, "`@%.80s` is defined twice", signature.name);
    Declaration *declaration = name->meaning = SCRATCH_ARRAY(job, Declaration, 1);
    declaration->op = op;
    declaration->type = ttir_attribute(translator, op, "function_type", TTIR_FUNCTION)->function;
    TypeList results = ttir_flatten_types(translator, declaration->type->results);
    signature.result_types = job_copy(job, results.items, results.count, sizeof(Type));
    signature.result_count = results.count;
    Parameters parameters = declare_parameters(translator, declaration, signature.is_kernel);
    signature.parameters = parameters.items;
    declaration->function = module_add_function(job, translator->module, &signature);

    Type *types = SCRATCH_ARRAY(job, Type, parameters.count);
    for (uint32_t index = 0; index < parameters.count; index++)
        types[index] = parameters.items[index].type;
    if (!translator->builder)
        translator->builder = builder_create(job, translator->module, declaration->function);
    builder_move_to(translator->builder, declaration->function);
    translator->builder->location = signature.location;
    builder_add_parameters(translator->builder, types, parameters.count);
}

static Values take_parameters(Translator *translator, const Declaration *declaration) {
    bool is_kernel = declaration->function->signature.is_kernel;
    const Value *parts = declaration->function->body.arguments;
    Values values = {0};
    for (uint32_t index = 0; index < declaration->type->inputs.count; index++) {
        Type *type = &declaration->type->inputs.items[index];
        Value value = is_kernel && (*type)->kind == KIND_VIEW
                          ? ttir_host_descriptor(translator, *type, parts)
                          : ttir_unflatten(translator, parts, (TypeList){type, 1}).items[0];
        const TtirAttributes *attributes = parameter_attributes(translator, declaration->op, index);
        if (!is_kernel)
            value = ttir_promise(translator, attributes, value);
        else if (ttir_is_scalar_integer(*type)) /* The launcher has checked this promise. */
            value = ttir_promise_divisible(translator, value, ttir_divisor(translator, attributes));
        SCRATCH_PUSH(translator->job, values, value);
        parts += passed_types(translator, is_kernel, type).count;
    }
    return values;
}

static Values translate_body(Translator *translator, Declaration *declaration, Values arguments) {
    if (declaration->is_open)
        ttir_unsupported(translator, "`%.80s` calls itself: use a loop",
                         declaration->function->signature.name);
    declaration->is_open = true;
    Values results =
        ttir_translate_region(translator, declaration->op->regions.items, arguments, "tt.return");
    declaration->is_open = false;
    ttir_expect_types(translator, results, declaration->type->results);
    return results;
}

typedef Value DescriptorFunction(const Translator *translator, Value descriptor);

/* Adds each descriptor's test to `any`. Null stands for false, here and in a test's result. */
static Value any_descriptor(const Translator *translator, Values values, DescriptorFunction *test,
                            Value any) {
    for (uint32_t index = 0; index < values.count; index++) {
        Value value = values.items[index];
        Value found = value->type->kind == KIND_VIEW ? test(translator, value) : NULL;
        if (found)
            any = any ? build_binary(translator->builder, OP_OR, any, found) : found;
    }
    return any;
}

static Values map_descriptors(const Translator *translator, Values values,
                              DescriptorFunction *change) {
    Values changed = {0};
    for (uint32_t index = 0; index < values.count; index++) {
        Value value = values.items[index];
        SCRATCH_PUSH(translator->job, changed,
                     value->type->kind == KIND_VIEW ? change(translator, value) : value);
    }
    return changed;
}

/* A launcher that skips the check gets a failed launch, and no wrong answer. The assert comes last
 * because nothing may move above one, and has nothing to print because printing takes a call. */
static void translate_plain(Translator *translator, Declaration *kernel, Values parameters) {
    Builder *builder = translator->builder;
    translate_body(translator, kernel, map_descriptors(translator, parameters, ttir_assume_plain));
    Value is_odd = any_descriptor(translator, parameters, ttir_descriptor_has_flags, NULL);
    is_odd = any_descriptor(translator, parameters, ttir_descriptor_is_ragged, is_odd);
    if (!is_odd)
        return;
    Value holds = build_unary(builder, OP_NOT, is_odd);
    builder->location = 0;
    ttir_build(translator, (Op){.code = OP_ASSERT, .text = ""}, &holds, 1);
}

/* A flag sends every loaded tile through registers. Few launches set one, so the others get a copy
 * of the body to themselves. */
static void translate_for_any_flags(Translator *translator, Declaration *kernel,
                                    Values parameters) {
    Value has_flags = any_descriptor(translator, parameters, ttir_descriptor_has_flags, NULL);
    Values without_flags = map_descriptors(translator, parameters, ttir_assume_no_flags);
    if (!has_flags) {
        translate_body(translator, kernel, without_flags);
        return;
    }
    Op *branch = build_if(translator->builder, build_unary(translator->builder, OP_NOT, has_flags));
    translate_body(translator, kernel, without_flags);
    build_else(translator->builder, branch);
    translate_body(translator, kernel, parameters);
    build_end(translator->builder, branch);
}

static void define_function(Translator *translator, Declaration *declaration) {
    builder_move_to(translator->builder, declaration->function);
    ttir_begin_op(translator, declaration->op);
    Values parameters = take_parameters(translator, declaration);
    Values results = {0};
    if (!declaration->function->signature.is_kernel)
        results = ttir_flatten(translator, translate_body(translator, declaration, parameters));
    else if (translator->job->options.triton.plain_descriptors)
        translate_plain(translator, declaration, parameters);
    else
        translate_for_any_flags(translator, declaration, parameters);
    build_terminator(translator->builder, OP_RETURN, results.items, results.count);
}

void ttir_translate_module(Translator *translator, const TtirBlock *top) {
    const TtirOp *first = top->first;
    if (first && !first->next && strcmp(first->row->name, "builtin.module") == 0) {
        expect_declaration(translator, first);
        if (first->regions.items->count != 1)
            ttir_invalid(translator, "it must have one block");
        first = first->regions.items->items[0]->first;
    }
    for (const TtirOp *op = first; op; op = op->next)
        declare_function(translator, op);
    for (uint32_t index = 0; index < translator->functions.bindings.count; index++)
        define_function(translator, translator->functions.bindings.items[index]->meaning);
}

/* Triton leaves a call where the callee is `noinline`, or has an early return. Kiln inlines every
 * call later, but a combiner may hold none, so there it is inlined now. */
static Value translate_call(Translator *translator, const TtirOp *op, const Value *operands) {
    Span name = ttir_attribute(translator, op, "callee", TTIR_SYMBOL)->text;
    const Binding *found = names_find(&translator->functions, name);
    if (!found)
        ttir_invalid(translator, "there is no function `@%.*s`", SPAN_ARGUMENTS(name));
    Declaration *callee = found->meaning;
    Values arguments = {(Value *)operands, op->operands.count};
    ttir_expect_types(translator, arguments, callee->type->inputs);
    if (translator->is_in_combiner)
        return ttir_bundle(translator, translate_body(translator, callee, arguments));
    const Signature *signature = &callee->function->signature;
    Values parts = ttir_flatten(translator, arguments);
    Op *call = ttir_build(translator, (Op){.code = OP_CALL, .callee = callee->function},
                          parts.items, parts.count);
    builder_set_results(translator->builder, call, signature->result_types,
                        signature->result_count);
    return ttir_bundle(translator,
                       ttir_unflatten(translator, call->results, callee->type->results));
}

static Value refuse_nested(Translator *translator, const TtirOp *op, const Value *operands) {
    (void)op;
    (void)operands;
    ttir_invalid(translator, "this cannot stand in a function");
}

/* clang-format off */
const OpRow ttir_function_rows[] = {
    {"builtin.module", "< $sym_name > < attributes {} > REGION", "", "sym_name", refuse_nested},
    {"tt.func", "SIGNATURE < attributes {} > REGION", "", "sym_name sym_visibility function_type arg_attrs noinline", refuse_nested},
    {"tt.return", "{} < %* : INS >", "a*", ""},
    {"tt.call", "$callee ( < %* > ) {} : FUNCTION", "a*", "callee", translate_call},
    {0},
};
/* clang-format on */
