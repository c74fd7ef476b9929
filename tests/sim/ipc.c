/*
 * Sharing between processes. As on the real driver, a handle names a run of pages, and the size and
 * offset of an allocation in it; and a range that overlaps an open one cannot be opened.
 */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "state.h"

struct handle {
    uint64_t run_serial;
    int32_t pid;
    int32_t file;
    uint64_t size;
    uint32_t unused;
    uint32_t offset;
    uint64_t run_in_file;
    uint64_t run_size;
    uint64_t other_offset; /* under SIM_OTHER_HANDLES */
    uint64_t padding;
};

_Static_assert(sizeof(struct handle) == sizeof(CUipcMemHandle), "it fills a handle");

struct import {
    struct range range;
    struct handle handle;
    void *pages;
    int openings;
    struct import *next;
};

static struct import *imports;

CUresult cuIpcGetMemHandle(CUipcMemHandle *output, CUdeviceptr address)
{
    ENTER();
    CUcontext context;
    TRY(context_get(&context));
    TRY(context_owner(context)->fault);
    const struct range *allocation = memory_allocation_around(address);
    REQUIRE(output && allocation && allocation->kind == MEMORY_DEVICE, CUDA_ERROR_INVALID_VALUE);
    const struct range *run = allocation->run;
    struct handle handle = {run->serial,
                            getpid(),
                            memory_file,
                            allocation->size,
                            .run_in_file = run->start - memory_start,
                            .run_size = run->size};
    if (sim_option("SIM_OTHER_HANDLES", 0))
        handle.other_offset = allocation->start - run->start;
    else
        handle.offset = (uint32_t)(allocation->start - run->start);
    memcpy(output, &handle, sizeof handle);
    return CUDA_SUCCESS;
}

static uint64_t offset_in(const struct handle *handle)
{
    return sim_option("SIM_OTHER_HANDLES", 0) ? handle->other_offset : handle->offset;
}

static bool overlap(const struct handle *a, const struct handle *b)
{
    return a->pid == b->pid && a->run_serial == b->run_serial &&
           offset_in(a) < offset_in(b) + b->size && offset_in(b) < offset_in(a) + a->size;
}

static struct import *add_import(struct handle handle)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fd/%d", handle.pid, handle.file);
    int file = open(path, O_RDWR);
    void *pages = mmap(NULL, handle.run_size, PROT_READ | PROT_WRITE, MAP_SHARED, file,
                       (off_t)handle.run_in_file);
    if (file < 0 || pages == MAP_FAILED)
        sim_abort("cannot map the exporter's memory", 0);
    close(file);
    struct import *import = calloc(1, sizeof *import);
    *import =
        (struct import){.range = {(CUdeviceptr)pages + offset_in(&handle), .size = handle.size},
                        .handle = handle,
                        .pages = pages};
    LL_PREPEND(imports, import);
    return import;
}

CUresult cuIpcOpenMemHandle_v2(CUdeviceptr *address, CUipcMemHandle given, unsigned flags)
{
    ENTER();
    struct handle handle;
    memcpy(&handle, &given, sizeof handle);
    struct import *import = imports;
    while (import && !overlap(&import->handle, &handle))
        import = import->next;
    REQUIRE(!import || memcmp(&import->handle, &handle, sizeof handle) == 0,
            CUDA_ERROR_ALREADY_MAPPED);
    import = import ? import : add_import(handle);
    import->openings++;
    *address = import->range.start;
    return CUDA_SUCCESS;
}

VARIANT(cuIpcOpenMemHandle, (CUdeviceptr * address, CUipcMemHandle given, unsigned flags),
        cuIpcOpenMemHandle_v2(address, given, flags))

CUresult cuIpcCloseMemHandle(CUdeviceptr address)
{
    ENTER();
    struct import *import;
    LL_SEARCH_SCALAR(imports, import, range.start, address);
    REQUIRE(import, CUDA_ERROR_INVALID_VALUE);
    if (--import->openings == 0) {
        munmap(import->pages, import->handle.run_size);
        LL_DELETE(imports, import);
        free(import);
    }
    return CUDA_SUCCESS;
}

const struct range *ipc_import_around(CUdeviceptr address)
{
    const struct import *import = imports;
    while (import && address - import->range.start >= import->range.size)
        import = import->next;
    return import ? &import->range : NULL;
}
