#include "cli/stacks/place.h"

#include <inttypes.h>

#include "cli/common/host.h"
#include "profile/verdict/blame.h"
#include "profile/verdict/framework.h"

/* Labels. */

void place_describe_module(struct module_file *module)
{
    module->framework = framework_name(framework_of_library(module->binary.path));
    module->is_tensor_allocator = framework_is_tensor_allocator(module->binary.path);
    module->label =
        host_printable(module->framework ? module->framework : basename(module->binary.path));
}

/* The arguments of C++ templates, and of the functions around lambdas, can run to pages. */
static char *without_arguments(const char *function)
{
    static const char anonymous[] = "(anonymous namespace)::";
    char *shorter = host_copy(function);
    char *end = shorter;
    size_t depth = 0;
    for (const char *letter = function; *letter; letter++) {
        if (text_starts_with_any(letter, ANY_OF(anonymous))) {
            letter += strlen(anonymous) - 1;
            continue;
        }
        bool closes = (*letter == '>' || *letter == ')') && depth > 0;
        depth -= closes;
        if (depth == 0)
            *end++ = *letter;
        depth += *letter == '<' || *letter == '(';
    }
    *end = '\0';
    return depth == 0 ? shorter : memcpy(shorter, function, strlen(function) + 1); /* operator< */
}

/*
 * PyTorch's backward pass runs on threads with no Python frames, so its steps stand in for lines.
 * Empty for any other function.
 */
static struct span backward_step(const struct place *place)
{
    const char *function = place->module ? place->symbol.function : NULL;
    if (!function || !text_starts_with_any(function, ANY_OF("torch::autograd::")))
        return (struct span){0};
    if (strcmp(function, "torch::autograd::Engine::evaluate_function") == 0)
        return parse_span("the engine");
    const char *end = strrchr(function, ':') - 1;
    if (strcmp(end, "::apply") != 0 || strchr(function, '<'))
        return (struct span){0};
    const char *start = (const char *)memrchr(function, ':', (size_t)(end - function)) + 1;
    return (struct span){start, (size_t)(end - start)};
}

static char *label_of(const struct place *place)
{
    const struct symbol *symbol = &place->symbol;
    const char *library = place->module ? basename(place->module->binary.path) : "";
    struct span step = backward_step(place);
    if (step.length > 0)
        return host_format("%.*s in the backward pass", (int)step.length, step.start);
    if (!symbol->function && place->module)
        return host_format("%s+%#" PRIx64, library, place->offset);
    OWNED char *function = place->module ? without_arguments(symbol->function)
                                         : host_copy(symbol->function ? symbol->function : "?");
    if (!symbol->file)
        return host_format("%s in %s", function, library);
    return host_format("%s:%u in %s", blame_short_path(symbol->file), symbol->line, function);
}

void place_describe(struct place *place)
{
    OWNED char *label = label_of(place);
    place->label = host_printable(label);
}

/* Blame. */

size_t place_count_in_runtime(const struct place *const *places, size_t count)
{
    enum {
        DEEPEST_RUNTIME = 8
    };
    size_t inside = 0;
    for (size_t i = 0; i + 1 < count && i < DEEPEST_RUNTIME && places[i]->module; i++)
        if (text_starts_with_any(places[i]->symbol.function, ANY_OF("cudaMalloc", "cudaHostAlloc")))
            inside = i + 1;
    return inside;
}

/* From the least telling to the most. */
enum interest {
    ALLOCATOR,
    NATIVE_CALLER,
    GENERATED,
    BACKWARD_STEP,
    FRAMEWORK,
    PACKAGE,
    STRING,
    OWN_CODE
};

static enum interest interest_of_native(const struct place *place)
{
    const struct symbol *symbol = &place->symbol;
    if (backward_step(place).length > 0)
        return BACKWARD_STEP;
    bool is_general =
        text_starts_with_any(symbol->function, ANY_OF("std::", "__gnu_cxx::", "thrust::", "cub::",
                                                      "cuda::", "rmm::", "c10::", "at::")) ||
        text_holds_any(symbol->file,
                       ANY_OF("/usr/include/", "/include/c++/", "/thrust/", "/cub/")) ||
        text_starts_with_any(basename(place->module->binary.path),
                             ANY_OF("libc.", "libstdc++.", "libpthread."));
    return symbol->function && !is_general && strcmp(symbol->function, "_start") != 0
               ? NATIVE_CALLER
               : ALLOCATOR;
}

static enum interest interest_of_python(const char *file)
{
    static const enum interest interests[] = {[FILE_GENERATED] = GENERATED,
                                              [FILE_FRAMEWORK] = FRAMEWORK,
                                              [FILE_PACKAGE] = PACKAGE,
                                              [FILE_STRING] = STRING,
                                              [FILE_OWN] = OWN_CODE};
    return interests[blame_python_file(file)];
}

static enum interest interest_of(const struct place *place)
{
    return place->module ? interest_of_native(place) : interest_of_python(place->symbol.file);
}

bool place_lacks_line(const struct place *place)
{
    return place->module && place->module->symbols && !place->module->framework &&
           !place->symbol.file && interest_of(place) == NATIVE_CALLER;
}

bool place_is_telling(const struct place *place, const struct place *blamed)
{
    enum interest interest = interest_of(place);
    return interest >= PACKAGE ||
           (interest == NATIVE_CALLER && interest_of(blamed) == NATIVE_CALLER);
}

const struct place *place_to_blame(const struct place *const *places, size_t count)
{
    const struct place *best = NULL;
    enum interest best_interest = ALLOCATOR;
    for (size_t i = 0; i < count; i++) {
        enum interest interest = interest_of(places[i]);
        if (!best || interest > best_interest) {
            best = places[i];
            best_interest = interest;
        }
    }
    return best;
}
