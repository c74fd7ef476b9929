/* The devices themselves, which a process shares with those that it starts. */
#include <fcntl.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/clock.h"
#include "state.h"

enum {
    MOST_PROCESSES = 16
};

struct tenant {
    _Atomic pid_t pid;
    _Atomic size_t in_use[SIM_MAX_DEVICES];
};

static struct machine {
    _Atomic uint64_t id;
    atomic_uint arrivals;
    struct tenant tenants[MOST_PROCESSES];
} *machine;

static struct tenant *self;

static int open_machine(void)
{
    const char *named = getenv("SIM_MACHINE_FILE");
    if (named)
        return open(named, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    int file = (int)sim_option("SIM_MACHINE", -1);
    if (file < 0) {
        char number[16];
        file = memfd_create("simulated machine", 0);
        snprintf(number, sizeof number, "%d", file);
        setenv("SIM_MACHINE", number, 1);
    }
    return file;
}

__attribute__((constructor)) static void join_machine(void)
{
    int file = open_machine();
    machine = mmap(NULL, sizeof *machine, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (machine == MAP_FAILED || ftruncate(file, sizeof *machine) != 0)
        sim_abort("cannot map the machine", 0);
    atomic_compare_exchange_strong(&machine->id, &(uint64_t){0},
                                   clock_now() << 22 | (uint64_t)getpid());
}

void card_init(void)
{
    unsigned place = machine->arrivals++;
    if (place >= MOST_PROCESSES)
        sim_abort("too many processes", 0);
    self = &machine->tenants[place];
    self->pid = getpid();

    for (int device = 0; device < sim.device_count; device++)
        sim.devices[device].physical = device;
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    if (!visible)
        return;
    int present = sim.device_count;
    for (sim.device_count = 0; *visible && sim.device_count < present; visible++)
        if (*visible >= '0' && *visible < '0' + present)
            sim.devices[sim.device_count++].physical = *visible - '0';
}

size_t sim_free_bytes(CUdevice device)
{
    size_t in_use = 0;
    for (struct tenant *tenant = machine->tenants; tenant < machine->tenants + MOST_PROCESSES;
         tenant++)
        if (tenant == self || (tenant->pid && kill(tenant->pid, 0) == 0))
            in_use += tenant->in_use[sim.devices[device].physical];
    return size_left(sim.capacity, in_use);
}

bool card_take(CUdevice device, size_t bytes)
{
    if (bytes > sim_free_bytes(device)) {
        /* On a GPU this would take the cache of every test that runs beside it. */
        if (getenv("SCENARIO_SHARES_CARD"))
            sim_abort("a scenario without WHOLE_CARD ran out of memory", 0);
        return false;
    }
    self->in_use[sim.devices[device].physical] += bytes;
    return true;
}

void card_give_back(CUdevice device, size_t bytes)
{
    self->in_use[sim.devices[device].physical] -= bytes;
}

CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice device)
{
    ENTER();
    const uint64_t words[] = {machine->id, (uint64_t)sim.devices[device].physical};
    memcpy(uuid->bytes, words, sizeof words);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device)
{
    ENTER();
    if (attribute == CU_DEVICE_ATTRIBUTE_TEXTURE_ALIGNMENT)
        *value = 512;
    else if (attribute == CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES)
        *value = (int)sim_option("SIM_HOST_PAGE_TABLES", 0);
    else if (attribute == CU_DEVICE_ATTRIBUTE_INTEGRATED)
        *value = (int)sim_option("SIM_INTEGRATED", 0);
    else
        return CUDA_ERROR_NOT_SUPPORTED;
    return CUDA_SUCCESS;
}

CUresult cuMemGetInfo_v2(size_t *free_bytes, size_t *total)
{
    ENTER();
    CUcontext context;
    TRY(context_get(&context));
    if (total)
        *total = sim.capacity;
    if (free_bytes)
        *free_bytes = sim_free_bytes(context->device);
    return CUDA_SUCCESS;
}
