#include "partner.h"

#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

struct exported_block {
    cudaIpcMemHandle_t handle;
    unsigned long long buffer_id;
    CUdeviceptr base;
    size_t size;
};

struct request {
    enum {
        ALLOCATE,
        FREE,
        LAUNCH_ENDLESS_KERNEL,
        END_KERNEL,
        START,
        FREE_ON_CARD,
        EXPECT_FILLED,
        OPENINGS
    } verb;
    size_t bytes; /* a size, or an offset */
    struct exported_block block;
    unsigned word;
    enum stale_mappings stale;
};

/* The partner's side. */

static struct mapping {
    struct exported_block block;
    char *address; /* NULL once closed */
} mappings[1024];
static size_t openings;

static bool overlap(const struct exported_block *a, const struct exported_block *b)
{
    return a->base < b->base + b->size && b->base < a->base + a->size;
}

static char *map(const struct exported_block *block, enum stale_mappings stale)
{
    for (struct mapping *old = mappings; old < mappings + openings; old++) {
        if (!old->address || !overlap(&old->block, block))
            continue;
        if (old->block.buffer_id == block->buffer_id)
            return old->address;
        if (stale == CLOSE_STALE) {
            OK(cudaIpcCloseMemHandle(old->address));
            old->address = NULL;
        }
    }
    void *address = NULL;
    size_t size = 0;
    OK(cudaIpcOpenMemHandle(&address, block->handle, cudaIpcMemLazyEnablePeerAccess));
    OK(CU(cuMemGetAddressRange_v2)(NULL, &size, (CUdeviceptr)address));
    EXPECT(size, block->size);
    EXPECT(openings < sizeof mappings / sizeof *mappings, true);
    mappings[openings++] = (struct mapping){*block, address};
    return address;
}

static size_t serve(const struct request *request)
{
    static void *last_block;
    static struct kernels kernels;
    switch (request->verb) {
    case ALLOCATE:
        return cudaMalloc(&last_block, request->bytes);
    case FREE:
        return cudaFree(last_block);
    case LAUNCH_ENDLESS_KERNEL:
        kernels = load_kernels();
        fill_behind_gate(kernels, new_stream(), NULL, 0);
        return cudaSuccess;
    case END_KERNEL:
        open_gate(kernels);
        return cudaDeviceSynchronize();
    case START:
        return cudaMemGetInfo(&(size_t){0}, &(size_t){0});
    case FREE_ON_CARD:
        return free_on_card();
    case EXPECT_FILLED:
        expect_filled(map(&request->block, request->stale) + request->bytes, request->word);
        return cudaSuccess;
    default:
        return openings;
    }
}

SCENARIO(be_a_partner, HELPER)
{
    struct request request;
    OK(prctl(PR_SET_PDEATHSIG, SIGKILL));
    while (read(STDIN_FILENO, &request, sizeof request) == sizeof request) {
        size_t answer = serve(&request);
        EXPECT(write(STDIN_FILENO, &answer, sizeof answer), sizeof answer);
    }
}

/* The scenario's side. */

static size_t ask(struct partner partner, struct request request)
{
    size_t answer = 0;
    EXPECT(write(partner.socket, &request, sizeof request), sizeof request);
    EXPECT(read(partner.socket, &answer, sizeof answer), sizeof answer);
    return answer;
}

struct partner partner_start(enum preload preload)
{
    char *with[] = {"scenarios", "be_a_partner", NULL};
    char *variables[1024] = {0};
    for (char **from = environ, **to = variables; *from; from++)
        if (preload == LIKE_THE_SCENARIO || strncmp(*from, "LD_PRELOAD=", 11) != 0)
            *to++ = *from;

    int ends[2];
    pid_t pid = 0;
    posix_spawn_file_actions_t actions;
    OK(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends));
    OK(posix_spawn_file_actions_init(&actions));
    OK(posix_spawn_file_actions_adddup2(&actions, ends[1], STDIN_FILENO));
    OK(posix_spawn(&pid, "/proc/self/exe", &actions, NULL, with, variables));
    OK(posix_spawn_file_actions_destroy(&actions));
    close(ends[1]);

    /* Its context takes memory, so it comes before anything is measured. */
    struct partner partner = {pid, ends[0]};
    OK(ask(partner, (struct request){.verb = START}));
    return partner;
}

void partner_finish(struct partner partner)
{
    int status = -1;
    close(partner.socket);
    EXPECT(waitpid(partner.pid, &status, 0), partner.pid);
    OK(status);
}

int partner_allocate(struct partner partner, size_t size)
{
    return (int)ask(partner, (struct request){ALLOCATE, .bytes = size});
}

int partner_free(struct partner partner)
{
    return (int)ask(partner, (struct request){.verb = FREE});
}

int partner_launch_endless_kernel(struct partner partner)
{
    return (int)ask(partner, (struct request){.verb = LAUNCH_ENDLESS_KERNEL});
}

int partner_end_kernel(struct partner partner)
{
    return (int)ask(partner, (struct request){.verb = END_KERNEL});
}

size_t partner_free_on_card(struct partner partner)
{
    expect_whole_card();
    return ask(partner, (struct request){.verb = FREE_ON_CARD});
}

void partner_expect_filled(struct partner partner, void *address, unsigned word,
                           enum stale_mappings stale)
{
    struct exported_block block;
    OK(cudaDeviceSynchronize());
    OK(CU(cuMemGetAddressRange_v2)(&block.base, &block.size, (CUdeviceptr)address));
    OK(CU(cuPointerGetAttribute)(&block.buffer_id, CU_POINTER_ATTRIBUTE_BUFFER_ID, block.base));
    OK(cudaIpcGetMemHandle(&block.handle, (void *)block.base));
    ask(partner,
        (struct request){EXPECT_FILLED, (CUdeviceptr)address - block.base, block, word, stale});
}

int partner_openings(struct partner partner)
{
    return (int)ask(partner, (struct request){.verb = OPENINGS});
}

size_t really_free_on_card(void)
{
    size_t bytes = 0;
    expect_whole_card();
    OK(UNHOOKED(cuMemGetInfo_v2)(&bytes, &(size_t){0}));
    return bytes;
}
