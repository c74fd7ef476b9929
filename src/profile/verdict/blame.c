#include "profile/verdict/blame.h"

#include <string.h>

#include "base/text.h"

/* NULL for a file that pip did not install. */
static const char *inside_packages(const char *path)
{
    const char *inside = NULL;
    for (const char *at = path; (at = strstr(at, "-packages/")); at++)
        if (at - path >= 4 && text_starts_with_any(at - 4, ANY_OF("site", "dist")))
            inside = strchr(at, '/') + 1;
    return inside;
}

/* torch.compile's cache can be anywhere, but each file in it is "c" and a hash in base 32. */
static bool is_generated(const char *path)
{
    enum {
        INDUCTOR_NAME_LENGTH = 52
    };
    const char *name = basename(path);
    if (path[0] == '<')
        return !text_starts_with_any(
            path, ANY_OF("<string>", "<stdin>", "<console>", "<ipython-input", "<python-input"));
    return (name[0] == 'c' &&
            strspn(name, "abcdefghijklmnopqrstuvwxyz234567") == INDUCTOR_NAME_LENGTH) ||
           text_holds_any(path, ANY_OF("/torchinductor_", "/torch_compile_cache/",
                                       "unsloth_compiled_cache/", "/__autograph_generated"));
}

enum python_file blame_python_file(const char *path)
{
    const char *package = inside_packages(path);
    if (is_generated(path))
        return FILE_GENERATED;
    if (package)
        return text_starts_with_any(package, ANY_OF("torch/", "cupy/", "cupyx/", "jax/", "jaxlib/",
                                                    "numba/", "numba_cuda/", "cuda/", "tensorflow/",
                                                    "triton/", "rmm/"))
                   ? FILE_FRAMEWORK
                   : FILE_PACKAGE;
    if (strstr(path, "/transformers_modules/")) /* a model's code, from the Hugging Face hub */
        return FILE_PACKAGE;
    bool is_launcher = strstr(path, "/bin/") && !strchr(basename(path), '.');
    if (is_launcher || text_holds_any(path, ANY_OF("/lib/python3", "/lib64/python3")))
        return FILE_FRAMEWORK;
    return strcmp(path, "<string>") == 0 ? FILE_STRING : FILE_OWN;
}

const char *blame_short_path(const char *path)
{
    const char *inside = inside_packages(path);
    if (inside)
        return inside;
    return path[0] == '<' ? path : basename(path);
}

bool blame_is_key_value_cache(const char *path)
{
    return text_holds_any(path, ANY_OF("/transformers/cache_utils.py"));
}
