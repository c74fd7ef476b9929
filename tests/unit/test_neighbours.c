/* Each test has a folder of its own, and forks the neighbours that it needs. */
#include <criterion/criterion.h>
#include <errno.h>
#include <glob.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "allocator/device/neighbours.h"

static const struct gpu_id card = {"one card"};
static const struct gpu_id other_card = {"another card"};
static char parent[] = "/tmp/gpupool-test-XXXXXX";
static char folder[64];
static pid_t neighbour;

static void make_parent(void)
{
    cr_assert(mkdtemp(parent));
    snprintf(folder, sizeof folder, "%s/shared", parent);
}

static size_t for_each_file(int (*visit)(const char *path))
{
    char pattern[80];
    glob_t found = {0};
    snprintf(pattern, sizeof pattern, "%s/*", folder);
    size_t count = glob(pattern, 0, NULL, &found) == 0 ? found.gl_pathc : 0;
    for (size_t i = 0; visit && i < count; i++)
        cr_assert_eq(visit(found.gl_pathv[i]), 0, "%s", found.gl_pathv[i]);
    globfree(&found);
    return count;
}

static void end_neighbour(void)
{
    if (neighbour > 0 && kill(neighbour, SIGKILL) == 0)
        waitpid(neighbour, NULL, 0);
    neighbour = 0;
}

static void clean_up(void)
{
    end_neighbour();
    for_each_file(remove);
    remove(folder);
    remove(parent);
}

TestSuite(neighbours, .init = make_parent, .fini = clean_up, .timeout = 60);

static void serve_for_ever(struct shared_cache *shared)
{
    for (;;) {
        uint32_t wakeups = neighbours_wakeups();
        if (shared_cache_is_asked(shared)) {
            shared_cache_update(shared, 0, 0);
            shared_cache_answer(shared, true);
        }
        neighbours_await_wakeup(wakeups, 100 * SECOND);
    }
}

static void start_neighbour(size_t cached)
{
    int ready[2];
    char byte = 0;
    cr_assert_eq(pipe(ready), 0);
    neighbour = fork();
    cr_assert_geq(neighbour, 0);
    if (neighbour == 0) {
        if (neighbours_join(folder) != 0)
            _exit(1);
        struct shared_cache *shared = neighbours_publish(3, card);
        shared_cache_update(shared, cached, 0);
        if (write(ready[1], &byte, 1) == 1)
            serve_for_ever(shared);
        _exit(1);
    }
    close(ready[1]);
    cr_assert_eq(read(ready[0], &byte, 1), 1);
    close(ready[0]);
}

Test(neighbours, a_neighbour_is_woken_for_its_own_card_alone)
{
    start_neighbour(GIB);
    cr_assert_eq(neighbours_cached(folder, other_card, 0), 0);
    cr_assert_not(neighbours_ask(folder, other_card, true));
    cr_assert_eq(neighbours_cached(folder, card, 0), GIB);
    cr_assert(neighbours_ask(folder, card, true));
    cr_assert_eq(neighbours_cached(folder, card, 0), 0);
}

Test(neighbours, one_that_comes_or_goes_is_seen_once_the_cards_free_memory_changes)
{
    cr_assert_eq(neighbours_cached(folder, card, 3 * GIB), 0);
    start_neighbour(GIB);
    cr_assert_eq(neighbours_cached(folder, card, 2 * GIB), GIB);
    end_neighbour();
    cr_assert_eq(neighbours_cached(folder, card, 3 * GIB), 0);
}

Test(neighbours, and_soon_where_it_does_not)
{
    cr_assert_eq(neighbours_cached(folder, card, 0), 0);
    start_neighbour(GIB);
    clock_sleep(101 * MILLISECOND);
    cr_assert_eq(neighbours_cached(folder, card, 0), GIB);
}

Test(neighbours, a_process_does_not_ask_itself)
{
    cr_assert_eq(neighbours_join(folder), 0);
    shared_cache_update(neighbours_publish(0, card), GIB, 0);
    cr_assert_eq(neighbours_cached(folder, card, 0), 0);
    cr_assert_not(neighbours_ask(folder, card, true));
    neighbours_leave();
    cr_assert_eq(for_each_file(NULL), 0);
}

Test(neighbours, what_a_killed_process_left_is_cleared_away)
{
    start_neighbour(GIB);
    end_neighbour();
    cr_assert_eq(for_each_file(NULL), 1);
    cr_assert_not(neighbours_ask(folder, card, true));
    cr_assert_eq(for_each_file(NULL), 0);
}

static int others_access(const char *path)
{
    struct stat status;
    return stat(path, &status) != 0 || status.st_mode & (S_IRWXG | S_IRWXO);
}

Test(neighbours, nothing_is_open_to_other_users)
{
    umask(0);
    cr_assert_eq(neighbours_join(folder), 0);
    cr_assert_eq(others_access(folder), 0);
    cr_assert_eq(for_each_file(others_access), 1);
}

Test(neighbours, a_folder_that_others_could_enter_is_not_trusted)
{
    start_neighbour(GIB);
    cr_assert_eq(chmod(folder, 0777), 0);
    cr_assert_eq(neighbours_cached(folder, card, 0), 0);
    cr_assert_eq(neighbours_join(folder), EPERM);
    cr_assert_null(neighbours_publish(0, card));
}

Test(neighbours, a_link_in_place_of_the_folder_is_not_followed)
{
    cr_assert_eq(symlink(parent, folder), 0);
    cr_assert_neq(neighbours_join(folder), 0);
    cr_assert_eq(remove(folder), 0);
}

static int cut_short(const char *path)
{
    return truncate(path, 10);
}

Test(neighbours, a_file_of_the_wrong_size_is_passed_over)
{
    start_neighbour(GIB);
    cr_assert_eq(kill(neighbour, SIGSTOP), 0);
    cr_assert_eq(waitpid(neighbour, NULL, WUNTRACED), neighbour);
    for_each_file(cut_short);
    errno = EDOM;
    bool any = neighbours_ask(folder, card, true);
    cr_assert_eq(errno, EDOM);
    cr_assert_not(any);
}

Test(neighbours, a_file_size_limit_costs_the_feature_and_not_the_process)
{
    struct rlimit before;
    cr_assert_eq(getrlimit(RLIMIT_FSIZE, &before), 0);
    cr_assert_eq(setrlimit(RLIMIT_FSIZE, &(struct rlimit){100, before.rlim_max}), 0);
    int error = neighbours_join(folder);
    setrlimit(RLIMIT_FSIZE, &before);
    cr_assert_eq(error, EFBIG);
}
