#include "buffers.h"

const CUmemAllocationProp exportable = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                        .requestedHandleTypes =
                                            CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
                                        .location = {CU_MEM_LOCATION_TYPE_DEVICE, 0}};
const CUmemAccessDesc read_write = {{CU_MEM_LOCATION_TYPE_DEVICE, 0},
                                    CU_MEM_ACCESS_FLAGS_PROT_READWRITE};

void map_buffer(const struct buffer *buffer)
{
    OK(CU(cuMemMap)(buffer->address, buffer->size, 0, buffer->handle, 0));
    OK(CU(cuMemSetAccess)(buffer->address, buffer->size, &read_write, 1));
}

struct buffer take_buffer(size_t size)
{
    struct buffer buffer = {.size = size};
    OK(CU(cuMemCreate)(&buffer.handle, size, &exportable, 0));
    OK(CU(cuMemAddressReserve)(&buffer.address, size, 2 * MIB, 0, 0));
    map_buffer(&buffer);
    return buffer;
}

void give_back_buffer(struct buffer buffer)
{
    OK(CU(cuMemUnmap)(buffer.address, buffer.size));
    OK(CU(cuMemRelease)(buffer.handle));
    OK(CU(cuMemAddressFree)(buffer.address, buffer.size));
}

struct buffer cycle_buffer(size_t size)
{
    OK(cudaFree(NULL));
    give_back_buffer(take_buffer(size));
    struct buffer last = take_buffer(size);
    give_back_buffer(last);
    return last;
}
