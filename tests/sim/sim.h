/*
 * Controls of the simulated driver, for tests. It also reads, at cuInit:
 *   SIM_DEVICES        how many devices (2)
 *   SIM_CAPACITY_MIB   the size of each (4096)
 *   SIM_HOST_MIB       how much host memory can be pinned (4096)
 *   SIM_CONTEXT_MIB    what a context takes of its device (0)
 *   SIM_OTHER_HANDLES  if 1, IPC handles have a layout that gpupool does not know
 *   SIM_VERSION        the CUDA version that it claims (13000)
 *   SIM_COPY_MICROSECONDS  how long a queued copy takes (0)
 *   SIM_HOST_PAGE_TABLES   if 1, devices claim to read pageable memory
 *   SIM_INTEGRATED     if 1, devices claim that their memory is the host's
 *   SIM_NUMA           if 0, cuMemCreate refuses a choice of NUMA node, as in some containers
 *   SIM_MACHINE_FILE   a file, new at first; the processes that name it share the devices
 *   SIM_TRACE          if 1, prints each cuMemAlloc and cuMemFree on standard output
 * and CUDA_VISIBLE_DEVICES. A process that has loaded it shares the devices with its children.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "driver/abi.h"

/* The calls of a driver function, by its symbol; or "a free that waited", "a wait that slept". */
unsigned long sim_calls(const char *symbol);

/* Lets `skip` more calls of a function through, then fails the next `count`. */
void sim_fail(const char *symbol, unsigned skip, unsigned count, CUresult error);

enum sim_moment {
    SIM_ON_ENTRY,
    SIM_ON_RETURN
};

/* Stops the next call of a function, and sim_await_stall returns once it has. Each sim_resume lets
 * the one go on that has waited longest. */
void sim_stall(const char *symbol, enum sim_moment moment);
void sim_await_stall(void);
void sim_resume(void);

/* As if another process took whatever came free. */
void sim_refuse_handles_on_card(bool refuses);

/* What the card itself has free, for all processes. */
size_t sim_free_bytes(CUdevice device);
size_t sim_pinned_bytes(void);

/* How many of those bytes are mapped to handles of the card's memory. */
size_t sim_mapped_on_card(CUdeviceptr address, size_t size);

/*
 * The runtime passes on each block that cudaMalloc gives out. Aborts unless the block lies in an
 * allocation of the current context, and no unfinished work writes to it.
 */
void sim_check_handout(CUdeviceptr address, size_t size);

/* The one kernel: waits until *gate is set or the time is up, then fills the words. */
struct fill_arguments {
    CUdeviceptr target;
    const volatile int *gate;
    unsigned long long nanoseconds;
    unsigned words;
    unsigned value;
};
