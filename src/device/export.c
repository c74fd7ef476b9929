/*
 * IPC handles. The driver's handle for any address in a segment opens at the segment's start, so
 * an importer of a carved block would silently read its neighbour's bytes.
 */
#include "device/memory.h"
#include "device/owner.h"
#include "device/process.h"
#include "driver/driver.h"

/* A dedicated segment is really freed with its block, so no importer sees it reused. */
static bool set_aside_for_export(struct owner owner, CUdeviceptr address)
{
    const struct block *first = owner.segment->lowest;
    return address - first->address < first->size &&
           pool_dedicate(&owner.context->pool, owner.segment);
}

CUresult memory_export(CUipcMemHandle *handle, CUdeviceptr address)
{
    struct owner owner;
    if (!process_active() || !handle || !owner_lock(address, &owner))
        return DRIVER(cuIpcGetMemHandle, handle, address);
    bool in_use = owner.segment->occupants > 0;
    bool exportable = set_aside_for_export(owner, address);
    device_unlock(owner.context->device);

    if (exportable)
        return DRIVER(cuIpcGetMemHandle, handle, address);
    if (!in_use)
        return CUDA_ERROR_INVALID_VALUE;
    MESSAGE_ONCE("cudaIpcGetMemHandle refused: the block at %#llx is carved from a shared segment, "
                 "and another process would read the wrong bytes. Set GPUPOOL_MODE=observe to give "
                 "every block its own segment",
                 address);
    return CUDA_ERROR_NOT_SUPPORTED;
}
