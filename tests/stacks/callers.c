/* Allocates from places that it knows. Each allocation has a size of its own, and a line of output.
 */
#include <alloca.h>
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../random.h"

/* Neither inlined, cloned nor merged with its like. */
#if __has_attribute(noipa)
#define OWN_FRAME __attribute__((noipa))
#else
#define OWN_FRAME __attribute__((noinline))
#endif
#define NO_TAIL_CALL() __asm__ volatile("")

enum {
    LONGEST_PATH = 6
};

static atomic_size_t last_size;

static inline __attribute__((always_inline)) void allocate(const char *what, int line)
{
    void *block;
    size_t size = ++last_size;
    if (cudaMalloc(&block, size) != cudaSuccess)
        abort();
    printf("%zu %s %d\n", size, what, line);
}

/* Named as C++ would name model::Layer<float>::grow(unsigned long). */
OWN_FRAME static void grow(void) __asm__("_ZN5model5LayerIfE4growEm");
static void grow(void)
{
    allocate("grow", __LINE__);
}

/* As a step of PyTorch's backward pass, and its engine. */
OWN_FRAME static void step(void) __asm__("_ZN5torch8autograd9generated11MmBackward05applyEv");
static void step(void)
{
    grow();
    NO_TAIL_CALL();
}

OWN_FRAME static void backward(void) __asm__("_ZN5torch8autograd6Engine17evaluate_functionEv");
static void backward(void)
{
    step();
    grow();
    NO_TAIL_CALL();
}

OWN_FRAME static void lines(void)
{
    allocate("lines", __LINE__);
    allocate("lines", __LINE__);
    grow();
    NO_TAIL_CALL();
}

/* Random paths through functions whose frames are alike, or of any size. */

static void follow(const char *path, const char *whole);

OWN_FRAME static void a(const char *path, const char *whole)
{
    follow(path, whole);
    NO_TAIL_CALL();
}

OWN_FRAME static void b(const char *path, const char *whole)
{
    follow(path, whole);
    NO_TAIL_CALL();
}

OWN_FRAME static void c(const char *path, const char *whole)
{
    char *room = alloca(16 * (size_t)(1 + (whole[0] + whole[1]) % 5));
    __asm__ volatile("" : : "r"(room) : "memory");
    follow(path, whole);
    NO_TAIL_CALL();
}

// NOLINTNEXTLINE(misc-no-recursion)
OWN_FRAME static void follow(const char *path, const char *whole)
{
    static void (*const steps[])(const char *, const char *) = {a, b, c};
    if (*path)
        steps[*path - 'a'](path + 1, whole);
    else
        allocate(whole, 0);
    NO_TAIL_CALL();
}

static void *paths(void *seed)
{
    uint64_t state = (uintptr_t)seed;
    for (int i = 0; i < 1500; i++) {
        char path[LONGEST_PATH + 1] = "";
        for (size_t at = 1 + random_below(&state, LONGEST_PATH); at-- > 0;)
            path[at] = (char)('a' + random_below(&state, 3));
        follow(path, path);
    }
    return NULL;
}

static void paths_on_threads(void)
{
    pthread_t threads[3];
    for (uintptr_t i = 0; i < 3; i++)
        pthread_create(&threads[i], NULL, paths, (void *)(i + 1));
    for (size_t i = 0; i < 3; i++)
        pthread_join(threads[i], NULL);
}

static void deep(void)
{
    static char path[1001];
    memset(path, 'a', sizeof path - 1);
    follow(path, "deep");
    follow(path, "deep");
}

OWN_FRAME static void on_signal(int number)
{
    allocate("on_signal", __LINE__);
}

OWN_FRAME static void signalled(void)
{
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = on_signal}, NULL);
    for (int i = 0; i < 2; i++)
        raise(SIGUSR1);
    NO_TAIL_CALL();
}

static void greenlet(void)
{
    void (*call_as_a_greenlet)(void (*)(void)) = dlsym(RTLD_DEFAULT, "call_as_a_greenlet");
    call_as_a_greenlet(lines);
}

/* Starts an interpreter once CUDA is in use. */
static void embed(const char *library, const char *script)
{
    allocate("before", __LINE__);
    void *handle = dlopen(library, RTLD_NOW | RTLD_GLOBAL);
    void (*start)(void) = dlsym(handle, "Py_Initialize");
    int (*run)(const char *) = dlsym(handle, "PyRun_SimpleString");
    start();
    if (run(script) != 0)
        abort();
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*run)(void);
    } works[] = {{"lines", lines},       {"greenlet", greenlet},
                 {"backward", backward}, {"paths", paths_on_threads},
                 {"deep", deep},         {"signal", signalled}};
    for (size_t i = 0; i < sizeof works / sizeof *works; i++)
        if (strcmp(argv[1], works[i].name) == 0)
            works[i].run();
    if (argc == 4)
        embed(argv[2], argv[3]);
    return 0;
}
