#include "cli/launch/scratch.h"

#include <errno.h>
#include <unistd.h>

#include "cli/common/host.h"

/* Only an absolute TMPDIR: the name goes to programs that may change folder. */
char *scratch_file(void)
{
    const char *folders[] = {getenv("TMPDIR"), "/tmp", "/dev/shm"};
    for (size_t i = 0; i < sizeof folders / sizeof *folders; i++) {
        if (!folders[i] || folders[i][0] != '/')
            continue;
        char *path = host_format("%s/gpupool-XXXXXX", folders[i]);
        int file = mkstemp(path);
        if (file >= 0) {
            close(file);
            return path;
        }
        free(path);
    }
    MESSAGE("cannot make a temporary file: %s", strerror(errno));
    return NULL;
}
