#include "profile/cupti/library.h"

#include <dlfcn.h>
#include <glob.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>

#include "driver/libc_dlsym.h"

enum {
    OLDEST_MAJOR = 12,
    NEWEST_MAJOR = 18 /* up to which a copy that is too new is recognised */
};

struct cupti_library cupti;
static void *our_copy;

/* A look through the files that the process has loaded, for one whose path holds a text. */
struct search {
    const char *text;
    char path[PATH_MAX];
};

static int note_if_wanted(struct dl_phdr_info *object, size_t size, void *data)
{
    struct search *search = data;
    return strstr(object->dlpi_name, search->text) &&
           snprintf(search->path, sizeof search->path, "%s", object->dlpi_name) > 0;
}

static void *already_loaded(void)
{
    struct search search = {.text = "libcupti"};
    return dl_iterate_phdr(note_if_wanted, &search)
               ? libc_dlopen(search.path, RTLD_LAZY | RTLD_NOLOAD)
               : NULL;
}

static void *open_in(const char *root, const char *folder, const char *name)
{
    char path[PATH_MAX];
    if (!root || !*root || snprintf(path, sizeof path, "%s/%s/%s", root, folder, name) >= PATH_MAX)
        return NULL;
    return libc_dlopen(path, RTLD_LAZY);
}

/* NVIDIA's wheels have a folder for each part in CUDA 12, and one for each major version since. */
static void *open_in_site(const char *site, const char *name, int major)
{
    char folder[32];
    snprintf(folder, sizeof folder, "nvidia/cu%d/lib", major);
    void *handle = open_in(site, folder, name);
    return handle ? handle : open_in(site, "nvidia/cuda_cupti/lib", name);
}

static void *open_beside_loaded_packages(const char *name, int major)
{
    struct search search = {.text = "-packages/"};
    if (!dl_iterate_phdr(note_if_wanted, &search))
        return NULL;
    strstr(search.path, search.text)[strlen(search.text) - 1] = '\0';
    return open_in_site(search.path, name, major);
}

static void *open_in_python_environment(const char *root, const char *name, int major)
{
    char pattern[PATH_MAX];
    glob_t sites;
    void *handle = NULL;
    if (!root || !*root ||
        snprintf(pattern, sizeof pattern, "%s/lib/python*/site-packages", root) >= PATH_MAX)
        return NULL;
    if (glob(pattern, 0, NULL, &sites) == 0)
        for (size_t i = 0; !handle && i < sites.gl_pathc; i++)
            handle = open_in_site(sites.gl_pathv[i], name, major);
    globfree(&sites);
    return handle;
}

static void *open_in_toolkit(const char *root, const char *name)
{
    static const char *const folders[] = {"extras/CUPTI/lib64", "lib64", "lib"};
    void *handle = NULL;
    for (size_t i = 0; !handle && i < sizeof folders / sizeof *folders; i++)
        handle = open_in(root, folders[i], name);
    return handle;
}

/*
 * A framework that is imported later gets whichever copy we load, so the places are in the order in
 * which it is likely to have its own.
 */
enum place {
    LOADED_PACKAGES,
    VIRTUAL_ENVIRONMENT,
    CONDA_PACKAGES,
    CONDA,
    CUDA_HOME,
    CUDA_PATH,
    LOADER_PATH,
    USUAL_TOOLKIT,
    PLACES
};

struct soname {
    char text[32];
};

static struct soname soname_of(int major)
{
    struct soname soname;
    snprintf(soname.text, sizeof soname.text, "libcupti.so.%d", major);
    return soname;
}

static void *open_at(enum place place, int major)
{
    struct soname soname = soname_of(major);
    const char *name = soname.text;
    switch (place) {
    case LOADED_PACKAGES:
        return open_beside_loaded_packages(name, major);
    case VIRTUAL_ENVIRONMENT:
        return open_in_python_environment(getenv("VIRTUAL_ENV"), name, major);
    case CONDA_PACKAGES:
        return open_in_python_environment(getenv("CONDA_PREFIX"), name, major);
    case CONDA:
        return open_in_toolkit(getenv("CONDA_PREFIX"), name);
    case CUDA_HOME:
        return open_in_toolkit(getenv("CUDA_HOME"), name);
    case CUDA_PATH:
        return open_in_toolkit(getenv("CUDA_PATH"), name);
    case LOADER_PATH:
        return libc_dlopen(name, RTLD_LAZY);
    default:
        return open_in_toolkit("/usr/local/cuda", name);
    }
}

/* By its soname. CUPTI 13.2 overflows the stack where it cannot start, even in cuptiGetVersion. */
static int major_of(const void *handle)
{
    for (int major = OLDEST_MAJOR; major <= NEWEST_MAJOR; major++) {
        void *named = libc_dlopen(soname_of(major).text, RTLD_LAZY | RTLD_NOLOAD);
        if (named)
            dlclose(named);
        if (named == handle)
            return major;
    }
    return 0;
}

/* Never a second copy beside the program's own. */
static void *open_for(int driver_major)
{
    void *handle = already_loaded();
    if (handle && major_of(handle) > driver_major) {
        dlclose(handle);
        return NULL;
    }
    for (enum place place = 0; !handle && place < PLACES; place++)
        for (int major = driver_major; !handle && major >= OLDEST_MAJOR; major--)
            handle = open_at(place, major);
    return handle;
}

bool cupti_library_load(int driver_version)
{
    void *handle = open_for(driver_version / 1000);
    our_copy = handle;
    bool whole = handle;
#define FIND(symbol) \
    whole = whole && (cupti.symbol = (__typeof__(symbol) *)libc_dlsym()(handle, #symbol));
    CUPTI_CALLED(FIND)
#undef FIND
    dlerror(); /* our misses are not the program's */
    return whole;
}

bool cupti_library_is_spoken_for(void)
{
    return dl_iterate_phdr(note_if_wanted, &(struct search){.text = "/libproton.so"});
}

/* Records only ever grow at their ends, so a newer copy can serve an older one's client. */
void *cupti_library_prefer_ours(const char *symbol, void *found)
{
    Dl_info theirs;
    void *copy =
        dladdr(found, &theirs) ? libc_dlopen(theirs.dli_fname, RTLD_LAZY | RTLD_NOLOAD) : NULL;
    bool can_serve = copy && copy != our_copy && major_of(copy) <= major_of(our_copy);
    void *ours = can_serve ? libc_dlsym()(our_copy, symbol) : NULL;
    if (copy)
        dlclose(copy);
    dlerror();
    return ours ? ours : found;
}

/* Closes the handle. Through the program's own, the look-up would find our stand-in. */
static void *find_through(void *handle, const char *symbol)
{
    if (!handle)
        return NULL;
    Dl_info ours;
    Dl_info theirs;
    void *found = libc_dlsym()(handle, symbol);
    dlclose(handle);
    bool is_ours = found && dladdr(&cupti, &ours) && dladdr(found, &theirs) &&
                   ours.dli_fbase == theirs.dli_fbase;
    return is_ours ? NULL : found;
}

/* Python loads its extensions locally, and their CUPTI with them, where RTLD_NEXT does not look. */
void *cupti_library_behind(const char *symbol, const void *caller)
{
    Dl_info calling;
    void *found = libc_dlsym()(RTLD_NEXT, symbol);
    if (!found && caller && dladdr(caller, &calling))
        found = find_through(libc_dlopen(calling.dli_fname, RTLD_LAZY | RTLD_NOLOAD), symbol);
    if (!found && !caller)
        found = find_through(already_loaded(), symbol);
    dlerror();
    return found;
}
