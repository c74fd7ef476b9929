/*
 * A program with a profiler of its own, which is linked to CUPTI or looks it up. It allocates and
 * copies before and after it subscribes, and prints what its profiler heard.
 */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#include "../preload/scenarios/scenario.h"
#include "tracing.h"

static int calls_heard;
static int copies_heard;

#ifdef LINKED
#define CUPTI(symbol) symbol
#else
#define CUPTI(symbol) ((__typeof__(symbol) *)find(#symbol))
#endif

static void *find(const char *symbol)
{
    const char *own_copy = getenv("PROFILER_CUPTI");
    return dlsym(dlopen(own_copy ? own_copy : "libcupti.so.13", RTLD_NOW), symbol);
}

static void hear(void *unused, CUpti_CallbackDomain domain, CUpti_CallbackId call, const void *data)
{
    calls_heard++;
}

static void give_buffer(uint8_t **buffer, size_t *size, size_t *most_records)
{
    *buffer = malloc(*size = MIB);
}

static void read_buffer(CUcontext context, uint32_t stream, uint8_t *buffer, size_t size,
                        size_t filled)
{
    for (CUpti_Activity *record = NULL;
         CUPTI(cuptiActivityGetNextRecord)(buffer, filled, &record) == CUPTI_SUCCESS;)
        copies_heard++;
    free(buffer);
}

static void work(size_t size)
{
    char host[16];
    OK(cudaMemcpy(host, allocate(size), size, cudaMemcpyDeviceToHost));
}

int profile_from_the_start(void);
int profile_halfway(void);

int profile_from_the_start(void)
{
    CUpti_SubscriberHandle handle;
    __typeof__(cuptiSubscribe) *subscribe =
        getenv("PROFILER_SHARES") ? find("cuptiSubscribe_v2") : (void *)CUPTI(cuptiSubscribe);
    OK(subscribe(&handle, hear, NULL));
    OK(CUPTI(cuptiEnableCallback)(1, handle, CUPTI_CB_DOMAIN_RUNTIME_API,
                                  CUPTI_RUNTIME_TRACE_CBID_cudaMalloc_v3020));
    OK(CUPTI(cuptiActivityRegisterCallbacks)(give_buffer, read_buffer));
    OK(CUPTI(cuptiActivityEnable)(CUPTI_ACTIVITY_KIND_MEMCPY));
    work(2);
    OK(CUPTI(cuptiActivityFlushAll)(0));
    printf("%d calls, %d copies\n", calls_heard, copies_heard);
    return 0;
}

int profile_halfway(void)
{
    work(1);
    return profile_from_the_start();
}
