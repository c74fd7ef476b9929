/* gpupool path. */
#include <stdio.h>

#include "cli/commands.h"
#include "cli/common/host.h"
#include "cli/launch/library.h"

static int print_path(char **operands, size_t count)
{
    OWNED char *path = library_find();
    return path && puts(path) >= 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}

const struct command command_path = {"path", "", "Print the library's path, for LD_PRELOAD.",
                                     .run = print_path};
