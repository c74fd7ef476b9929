/* The hooks of driver/checked_calls.h. Each macro picks the ranges out of one shape of arguments.
 */
#include "allocator/calls/bounds.h"
#include "allocator/device/pause.h"
#include "allocator/handles/handles.h"
#include "allocator/unpooled/stream_pools.h"
#include "preload/hooks/hook.h"

_Static_assert(sizeof(CUDA_MEMCPY3D_PEER) == sizeof(CUDA_MEMCPY3D) &&
                   offsetof(CUDA_MEMCPY3D_PEER, dstPitch) == offsetof(CUDA_MEMCPY3D, dstPitch),
               "a peer copy has its contexts in the other's reserved fields");

static bool note_allocation_node(void)
{
    stream_pools_note_graph_use();
    return true;
}

static bool hold_node(const struct abi_node *node)
{
    switch (node ? node->type : CU_GRAPH_NODE_TYPE_EMPTY) {
    case CU_GRAPH_NODE_TYPE_MEMCPY:
        return bounds_hold_3d(&node->copy.parameters);
    case CU_GRAPH_NODE_TYPE_MEMSET:
        return bounds_hold_memset(&node->memset);
    case CU_GRAPH_NODE_TYPE_MEM_ALLOC:
        return note_allocation_node();
    default:
        return true;
    }
}

#define COPY() bounds_hold_copy(a, b, c)
#define PEER_COPY() bounds_hold_copy(a, c, e)
#define TO_ARRAY() bounds_hold(c, d)
#define FROM_ARRAY() bounds_hold(a, d)
#define COPY_2D() bounds_hold_2d((void *)a)
#define COPY_3D(argument) bounds_hold_3d((void *)(argument))
#define BATCH() bounds_hold_batch((void *)a, (void *)b, (void *)c, d)
#define BATCH_3D(copies, count) bounds_hold_3d_batch((void *)(copies), count)
#define SET(element) bounds_hold_rows(a, element, c, 0, 1)
#define SET_2D(element) bounds_hold_rows(a, element, d, b, e)
#define WRITE(size) bounds_hold(b, size)
#define SET_NODE(argument) bounds_hold_memset((void *)(argument))
#define ANY_NODE(argument) hold_node((void *)(argument))
/* A graph's nodes have been checked, but the driver looks their memory up again. */
#define WHOLE_GRAPH() true
#define ALLOCATION_NODE() note_allocation_node()
#define QUERY(address) (handles_catch_up(address, 1), true)
#define SHARED_HANDLE(handle) ((handle) = handles_share(handle), true)
#define SHARED_RANGE(address, size) \
    (handles_share_range(address, size), pages_hold_range(address, size), true)

#define CHECKED(symbol, procedure, version, stream, check)                                        \
    CUresult hook_##symbol(FORWARDED_PARAMETERS)                                                  \
    {                                                                                             \
        ACCESS_TO_MEMORY();                                                                       \
        return (check) ? THROUGH_COPY_GATE(0, hooks_forward(ENTRY_##symbol, FORWARDED_ARGUMENTS)) \
                       : CUDA_ERROR_INVALID_VALUE;                                                \
    }

DRIVER_CHECKED(CHECKED)
