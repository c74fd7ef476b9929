#include "cli/launch/library.h"

#include <dlfcn.h>

#include "cli/common/host.h"

#define NAME "libgpupool.so"

/* Beside the command in a build; once installed, found from it, so that the two can be moved. */
char *library_find(void)
{
    static const char *const folders[] = {".", LIBDIR_FROM_BINDIR};
    OWNED char *self = realpath("/proc/self/exe", NULL);
    for (size_t i = 0; self && i < sizeof folders / sizeof *folders; i++) {
        OWNED char *place =
            host_format("%.*s%s/" NAME, (int)(basename(self) - self), self, folders[i]);
        char *path = realpath(place, NULL);
        if (path)
            return path;
    }
    MESSAGE(NAME " is neither beside this command nor in " LIBDIR_FROM_BINDIR " from it");
    return NULL;
}

static void set(const char *variable, const char *first, const char *second)
{
    OWNED char *value = host_format("%s%s%s", first, *first && *second ? ":" : "", second);
    host_require(setenv(variable, value, true) == 0);
}

/* This command was started with the same preloads, so they can be asked. */
static bool hooks_dlsym(const char *path)
{
    Dl_info unused;
    void *its_file = NULL;
    void *definer = NULL;
    void *handle = dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
    return handle && dlinfo(handle, RTLD_DI_LINKMAP, (void *)&its_file) == 0 &&
           dladdr1(dlsym(handle, "dlsym"), &unused, &definer, RTLD_DL_LINKMAP) &&
           definer == its_file;
}

static void add_preload(struct text *list, const char *path)
{
    text_add(list, list->length ? ":" : "");
    text_add(list, path);
}

/*
 * Ours comes last, so that the others see the program's own calls; but ahead of any that would hide
 * them from it. Any other gpupool goes: one pool on top of another would log everything twice.
 */
static void set_preloads(const char *ours)
{
    const char *given = getenv("LD_PRELOAD");
    /* Not host_copy: the analyser sees its strdup but not OWNED, and would report a leak. */
    OWNED char *rest = host_format("%s", given ? given : "");
    size_t capacity = strlen(rest) + strlen(ours) + 2;
    OWNED char *space = host_must(malloc(capacity));
    struct text list = {space, 0, capacity};
    char *position;
    for (char *path = strtok_r(rest, ": ", &position); path;
         path = strtok_r(NULL, ": ", &position)) {
        if (strcmp(basename(path), NAME) == 0)
            continue;
        if (ours && hooks_dlsym(path)) {
            add_preload(&list, ours);
            ours = NULL;
        }
        add_preload(&list, path);
    }
    if (ours)
        add_preload(&list, ours);
    set("LD_PRELOAD", text_end(&list), "");
}

bool library_preload(void)
{
    OWNED char *path = library_find();
    if (!path)
        return false;
    if (strchr(path, ':') || (strchr(path, ' ') && strchr(path, ';'))) {
        host_complain_of("cannot preload", path, "the loader would split this path; move gpupool");
        return false;
    }
    /* LD_PRELOAD splits at spaces, and LD_LIBRARY_PATH does not. */
    bool by_name = strchr(path, ' ');
    set_preloads(by_name ? NAME : path);
    if (by_name) {
        const char *folders = getenv("LD_LIBRARY_PATH");
        *strrchr(path, '/') = '\0';
        set("LD_LIBRARY_PATH", folders ? folders : "", path);
    }
    return true;
}
