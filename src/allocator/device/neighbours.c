#include "allocator/device/neighbours.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/settings.h"
#include "base/thread.h"

#define DRAIN_TIMEOUT (NEIGHBOURS_LONGEST_WAIT / 2)
#define REST_AFTER_FAILURE (10 * SECOND)
#define LONGEST_USE_OF_LISTING (100 * MILLISECOND)

enum {
    MOST_NAMES_TRIED = 8,
    MOST_FILES_KEPT = 64
};

struct shared_file {
    _Atomic uint32_t wakeups; /* a futex */
    struct shared_cache caches[SETTINGS_MAX_DEVICES];
};

static struct shared_file *_Atomic own_file;

/* Written before own_file is. */
static char own_path[256];
static const char *own_name;

static struct shared_file *map(int file, struct shared_file *place)
{
    void *pages = mmap(place, sizeof *place, PROT_READ | PROT_WRITE,
                       MAP_SHARED | (place ? MAP_FIXED : 0), file, 0);
    return pages == MAP_FAILED ? NULL : pages;
}

/* Looking at the others. */

/* NULL unless a living process has it. A dead one's file is removed on the way. */
static struct shared_file *map_others(int folder, const char *name)
{
    if (strncmp(name, SHARED_BOARD_PREFIX, strlen(SHARED_BOARD_PREFIX)) != 0 ||
        (own_file && strcmp(name, own_name) == 0))
        return NULL;
    int file = openat(folder, name, O_RDWR | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (file < 0)
        return NULL;
    struct stat status;
    struct shared_file *mapped = NULL;
    if (flock(file, LOCK_SH | LOCK_NB) == 0)
        unlinkat(folder, name, 0);
    else if (fstat(file, &status) == 0 && status.st_size == sizeof *mapped)
        mapped = map(file, NULL);
    close(file);
    return mapped;
}

typedef size_t visitor(struct shared_file *mapped, struct shared_cache *shared, void *data);

/* Adds up what the visits to the card's caches return. */
static size_t visit_file(struct shared_file *mapped, struct gpu_id card, visitor *visit, void *data)
{
    size_t sum = 0;
    for (struct shared_cache *shared = mapped->caches;
         shared < mapped->caches + SETTINGS_MAX_DEVICES; shared++)
        if (shared->published && memcmp(&shared->card, &card, sizeof card) == 0)
            sum += visit(mapped, shared, data);
    return sum;
}

struct kept_files {
    struct shared_file *files[MOST_FILES_KEPT];
    size_t count;
};

/* The files stay mapped in `kept`, if it is given, while it has room. */
static size_t visit_and_keep(const char *path, struct gpu_id card, visitor *visit, void *data,
                             struct kept_files *kept)
{
    int folder = shared_folder_open(path);
    if (folder < 0)
        return 0;
    DIR *listing = fdopendir(folder);
    if (!listing) {
        close(folder);
        return 0;
    }
    size_t sum = 0;
    for (const struct dirent *entry; (entry = readdir(listing));) {
        struct shared_file *mapped = map_others(folder, entry->d_name);
        if (!mapped)
            continue;
        sum += visit_file(mapped, card, visit, data);
        if (kept && kept->count < MOST_FILES_KEPT)
            kept->files[kept->count++] = mapped;
        else
            munmap(mapped, sizeof *mapped);
    }
    closedir(listing);
    return sum;
}

static size_t visit_others(const char *path, struct gpu_id card, visitor *visit, void *data)
{
    return visit_and_keep(path, card, visit, data, NULL);
}

static bool is_within(uint64_t moment, uint64_t span)
{
    return moment && clock_now() - moment < span;
}

/* A stopped process leaves its question standing, so it is waited for only the first time. */
static size_t count_if_answering(struct shared_file *mapped, struct shared_cache *shared,
                                 void *data)
{
    return is_within(shared->asked_at, NEIGHBOURS_LONGEST_WAIT);
}

static size_t cached_if_responsive(struct shared_file *mapped, struct shared_cache *shared,
                                   void *data)
{
    bool silent = shared_cache_is_asked(shared) && !count_if_answering(mapped, shared, data);
    return silent || !shared_cache_drain_timeout(shared) ? 0 : shared->cached;
}

static void ask(struct shared_file *mapped, struct shared_cache *shared)
{
    if (!atomic_compare_exchange_strong(&shared->asked_at, &(uint64_t){0}, clock_now()))
        return;
    mapped->wakeups++;
    syscall(SYS_futex, &mapped->wakeups, FUTEX_WAKE, 1, NULL, NULL, 0);
}

struct largest {
    struct neighbour *of;
    size_t count;
};

static size_t rank(struct shared_file *mapped, struct shared_cache *shared, void *data)
{
    const struct largest *ranked = data;
    struct neighbour found = {shared->pid, shared->held_mib * MIB,
                              shared->framework_cached_mib * MIB};
    for (size_t i = 0; i < ranked->count; i++) {
        struct neighbour kept = ranked->of[i];
        if (found.held > kept.held) {
            ranked->of[i] = found;
            found = kept;
        }
    }
    return 0;
}

void neighbours_largest(const char *folder, struct gpu_id card, struct neighbour *largest,
                        size_t count)
{
    KEEP_CALLER_STATE();
    memset(largest, 0, count * sizeof *largest);
    visit_others(folder, card, rank, &(struct largest){largest, count});
}

static size_t count_and_ask_for_cache(struct shared_file *mapped, struct shared_cache *shared,
                                      void *data)
{
    if (shared->cached + shared->on_the_way > 0)
        ask(mapped, shared);
    return 1;
}

static size_t count_and_ask_for_all(struct shared_file *mapped, struct shared_cache *shared,
                                    void *data)
{
    if (shared->offers_frameworks)
        ask(mapped, shared);
    return count_and_ask_for_cache(mapped, shared, data);
}

/*
 * cuFFT asks for each plan, and listing the folder costs more than the driver's answer. A process
 * that comes or goes with a cache changes what is free, so until then the same files will do.
 */
static size_t cached_by_last_listing(const char *folder, struct gpu_id card, size_t free_on_card)
{
    static struct kept_files kept;
    static size_t free_when_listed;
    static uint64_t listed_at;
    size_t sum = 0;
    if (free_on_card == free_when_listed && is_within(listed_at, LONGEST_USE_OF_LISTING) &&
        kept.count < MOST_FILES_KEPT) {
        for (size_t i = 0; i < kept.count; i++)
            sum += visit_file(kept.files[i], card, cached_if_responsive, NULL);
        return sum;
    }
    while (kept.count > 0)
        munmap(kept.files[--kept.count], sizeof(struct shared_file));
    free_when_listed = free_on_card;
    listed_at = clock_now();
    return visit_and_keep(folder, card, cached_if_responsive, NULL, &kept);
}

size_t neighbours_cached(const char *folder, struct gpu_id card, size_t free_on_card)
{
    static atomic_bool is_listing_in_use;
    KEEP_CALLER_STATE();
    if (atomic_exchange(&is_listing_in_use, true))
        return visit_others(folder, card, cached_if_responsive, NULL);
    size_t sum = cached_by_last_listing(folder, card, free_on_card);
    is_listing_in_use = false;
    return sum;
}

bool neighbours_ask(const char *folder, struct gpu_id card, bool wants_frameworks)
{
    KEEP_CALLER_STATE();
    if (visit_others(folder, card,
                     wants_frameworks ? count_and_ask_for_all : count_and_ask_for_cache, NULL) == 0)
        return false;
    /* After the questions, so that whoever has not answered by the end counts as silent. */
    uint64_t start = clock_now();
    while (visit_others(folder, card, count_if_answering, NULL) > 0 &&
           is_within(start, NEIGHBOURS_LONGEST_WAIT))
        clock_sleep(500 * MICROSECOND);
    return true;
}

/* Our own file. */

/* EAGAIN where another process took the file for a dead one's before we had locked it. */
static int lock_and_map(int file)
{
    struct stat status;
    if (flock(file, LOCK_EX | LOCK_NB) != 0 || fstat(file, &status) != 0)
        return errno;
    if (status.st_nlink == 0)
        return EAGAIN;
    /* Real pages now, or a full file system would raise SIGBUS later. */
    int error = posix_fallocate(file, 0, sizeof(struct shared_file));
    /* A second file takes the first one's address, so that pointers stay good. */
    struct shared_file *mapped = error ? NULL : map(file, own_file);
    if (!mapped)
        return error ? error : errno;
    /* The mapping keeps the lock: there is no descriptor to close, and a child gets neither. */
    madvise(mapped, sizeof *mapped, MADV_DONTFORK);
    own_file = mapped;
    return 0;
}

/* A pid alone can repeat between containers that share the folder. */
static void choose_name(const char *path)
{
    snprintf(own_path, sizeof own_path, "%s/" SHARED_BOARD_PREFIX "%d-%llx", path, getpid(),
             (unsigned long long)clock_now());
    own_name = strrchr(own_path, '/') + 1;
}

static int create_file(const char *path, int folder)
{
    if (!own_file)
        choose_name(path);
    int file = openat(folder, own_name, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR);
    if (file < 0)
        return errno;
    int error = lock_and_map(file);
    if (error)
        unlinkat(folder, own_name, 0);
    close(file);
    return error;
}

/* Growing a file past this limit would raise SIGXFSZ. */
static bool may_write_the_file(void)
{
    struct rlimit limit;
    return getrlimit(RLIMIT_FSIZE, &limit) != 0 || limit.rlim_cur >= sizeof(struct shared_file);
}

int neighbours_join(const char *folder)
{
    KEEP_CALLER_STATE();
    if (!may_write_the_file())
        return EFBIG;
    if (mkdir(folder, S_IRWXU) != 0 && errno != EEXIST)
        return errno;
    int descriptor = shared_folder_open(folder);
    if (descriptor < 0)
        return errno;
    int error = EAGAIN;
    for (int tried = 0; error == EAGAIN && tried < MOST_NAMES_TRIED; tried++)
        error = create_file(folder, descriptor);
    close(descriptor);
    /* Only to clear away what killed processes have left. */
    visit_others(folder, (struct gpu_id){0}, count_if_answering, NULL);
    return error;
}

const char *neighbours_own_name(void)
{
    return own_name + strlen(SHARED_BOARD_PREFIX);
}

void neighbours_rejoin_if_removed(const char *folder)
{
    if (own_file && access(own_path, F_OK) != 0)
        neighbours_join(folder);
}

void neighbours_leave(void)
{
    KEEP_CALLER_STATE();
    if (own_file)
        unlink(own_path);
}

struct shared_cache *neighbours_publish(int ordinal, struct gpu_id card)
{
    struct shared_file *mapped = own_file;
    if (!mapped)
        return NULL;
    if (!mapped->caches[ordinal].published)
        mapped->caches[ordinal].card = card;
    mapped->caches[ordinal].pid = (uint32_t)getpid();
    mapped->caches[ordinal].published = true;
    return &mapped->caches[ordinal];
}

uint32_t neighbours_wakeups(void)
{
    return own_file ? own_file->wakeups : 0;
}

void neighbours_await_wakeup(uint32_t wakeups, uint64_t nanoseconds)
{
    KEEP_CALLER_STATE();
    struct timespec length = clock_timespec(nanoseconds);
    if (!own_file ||
        (syscall(SYS_futex, &own_file->wakeups, FUTEX_WAIT, wakeups, &length, NULL, 0) &&
         errno != EAGAIN && errno != ETIMEDOUT))
        clock_sleep(nanoseconds);
}

bool shared_cache_is_asked(const struct shared_cache *shared)
{
    return shared->asked_at != 0;
}

uint64_t shared_cache_drain_timeout(const struct shared_cache *shared)
{
    return is_within(shared->failed_at, REST_AFTER_FAILURE) ? 0 : DRAIN_TIMEOUT;
}

void shared_cache_answer(struct shared_cache *shared, bool all_given)
{
    if (all_given)
        shared->failed_at = 0;
    else if (shared_cache_drain_timeout(shared))
        shared->failed_at = clock_now();
    shared->asked_at = 0;
}
