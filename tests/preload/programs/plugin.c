/* Loaded with RTLD_LOCAL, so only a dlsym that knows its caller can see the plug-in's symbols. */
#include <dlfcn.h>
#include <stddef.h>

int plugin_only_symbol;
int find_own_symbol(void);

int find_own_symbol(void)
{
    return dlsym(RTLD_DEFAULT, "plugin_only_symbol") == &plugin_only_symbol ? 0 : 1;
}
