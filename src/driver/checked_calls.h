/*
 * Forwarded functions that name ranges of memory, in the columns of entry_points.h. The fifth says
 * which arguments those are; see src/preload/hooks/checked_calls.c.
 */
#pragma once

#include "driver/forwarded.h"

#define DRIVER_CHECKED(X)                                                                          \
    X(cuMemcpyDtoD_v2, "cuMemcpyDtoD", 3020, LEGACY, COPY())                                       \
    X(cuMemcpyDtoD_v2_ptds, "cuMemcpyDtoD", 7000, PER_THREAD, COPY())                              \
    X(cuMemcpyDtoDAsync_v2, "cuMemcpyDtoDAsync", 3020, LEGACY, COPY())                             \
    X(cuMemcpyDtoDAsync_v2_ptsz, "cuMemcpyDtoDAsync", 7000, PER_THREAD, COPY())                    \
    X(cuMemcpyPeer, "cuMemcpyPeer", 4000, LEGACY, PEER_COPY())                                     \
    X(cuMemcpyPeer_ptds, "cuMemcpyPeer", 7000, PER_THREAD, PEER_COPY())                            \
    X(cuMemcpyPeerAsync, "cuMemcpyPeerAsync", 4000, LEGACY, PEER_COPY())                           \
    X(cuMemcpyPeerAsync_ptsz, "cuMemcpyPeerAsync", 7000, PER_THREAD, PEER_COPY())                  \
    X(cuMemcpyDtoA_v2, "cuMemcpyDtoA", 3020, LEGACY, TO_ARRAY())                                   \
    X(cuMemcpyDtoA_v2_ptds, "cuMemcpyDtoA", 7000, PER_THREAD, TO_ARRAY())                          \
    X(cuMemcpyHtoA_v2, "cuMemcpyHtoA", 3020, LEGACY, TO_ARRAY())                                   \
    X(cuMemcpyHtoA_v2_ptds, "cuMemcpyHtoA", 7000, PER_THREAD, TO_ARRAY())                          \
    X(cuMemcpyHtoAAsync_v2, "cuMemcpyHtoAAsync", 3020, LEGACY, TO_ARRAY())                         \
    X(cuMemcpyHtoAAsync_v2_ptsz, "cuMemcpyHtoAAsync", 7000, PER_THREAD, TO_ARRAY())                \
    X(cuMemcpyAtoD_v2, "cuMemcpyAtoD", 3020, LEGACY, FROM_ARRAY())                                 \
    X(cuMemcpyAtoD_v2_ptds, "cuMemcpyAtoD", 7000, PER_THREAD, FROM_ARRAY())                        \
    X(cuMemcpyAtoH_v2, "cuMemcpyAtoH", 3020, LEGACY, FROM_ARRAY())                                 \
    X(cuMemcpyAtoH_v2_ptds, "cuMemcpyAtoH", 7000, PER_THREAD, FROM_ARRAY())                        \
    X(cuMemcpyAtoHAsync_v2, "cuMemcpyAtoHAsync", 3020, LEGACY, FROM_ARRAY())                       \
    X(cuMemcpyAtoHAsync_v2_ptsz, "cuMemcpyAtoHAsync", 7000, PER_THREAD, FROM_ARRAY())              \
    X(cuMemcpy2D_v2, "cuMemcpy2D", 3020, LEGACY, COPY_2D())                                        \
    X(cuMemcpy2D_v2_ptds, "cuMemcpy2D", 7000, PER_THREAD, COPY_2D())                               \
    X(cuMemcpy2DAsync_v2, "cuMemcpy2DAsync", 3020, LEGACY, COPY_2D())                              \
    X(cuMemcpy2DAsync_v2_ptsz, "cuMemcpy2DAsync", 7000, PER_THREAD, COPY_2D())                     \
    X(cuMemcpy2DUnaligned_v2, "cuMemcpy2DUnaligned", 3020, LEGACY, COPY_2D())                      \
    X(cuMemcpy2DUnaligned_v2_ptds, "cuMemcpy2DUnaligned", 7000, PER_THREAD, COPY_2D())             \
    X(cuMemcpy3D_v2, "cuMemcpy3D", 3020, LEGACY, COPY_3D(a))                                       \
    X(cuMemcpy3D_v2_ptds, "cuMemcpy3D", 7000, PER_THREAD, COPY_3D(a))                              \
    X(cuMemcpy3DAsync_v2, "cuMemcpy3DAsync", 3020, LEGACY, COPY_3D(a))                             \
    X(cuMemcpy3DAsync_v2_ptsz, "cuMemcpy3DAsync", 7000, PER_THREAD, COPY_3D(a))                    \
    X(cuMemcpy3DPeer, "cuMemcpy3DPeer", 4000, LEGACY, COPY_3D(a))                                  \
    X(cuMemcpy3DPeer_ptds, "cuMemcpy3DPeer", 7000, PER_THREAD, COPY_3D(a))                         \
    X(cuMemcpy3DPeerAsync, "cuMemcpy3DPeerAsync", 4000, LEGACY, COPY_3D(a))                        \
    X(cuMemcpy3DPeerAsync_ptsz, "cuMemcpy3DPeerAsync", 7000, PER_THREAD, COPY_3D(a))               \
    X(cuMemcpyBatchAsync, "cuMemcpyBatchAsync", 12080, LEGACY, BATCH())                            \
    X(cuMemcpyBatchAsync_ptsz, "cuMemcpyBatchAsync", 12080, PER_THREAD, BATCH())                   \
    X(cuMemcpyBatchAsync_v2, "cuMemcpyBatchAsync", 13000, LEGACY, BATCH())                         \
    X(cuMemcpyBatchAsync_v2_ptsz, "cuMemcpyBatchAsync", 13000, PER_THREAD, BATCH())                \
    X(cuMemcpy3DBatchAsync, "cuMemcpy3DBatchAsync", 12080, LEGACY, BATCH_3D(b, a))                 \
    X(cuMemcpy3DBatchAsync_ptsz, "cuMemcpy3DBatchAsync", 12080, PER_THREAD, BATCH_3D(b, a))        \
    X(cuMemcpy3DBatchAsync_v2, "cuMemcpy3DBatchAsync", 13000, LEGACY, BATCH_3D(b, a))              \
    X(cuMemcpy3DBatchAsync_v2_ptsz, "cuMemcpy3DBatchAsync", 13000, PER_THREAD, BATCH_3D(b, a))     \
    X(cuMemcpyWithAttributesAsync, "cuMemcpyWithAttributesAsync", 13020, LEGACY, COPY())           \
    X(cuMemcpyWithAttributesAsync_ptsz, "cuMemcpyWithAttributesAsync", 13020, PER_THREAD, COPY())  \
    X(cuMemcpy3DWithAttributesAsync, "cuMemcpy3DWithAttributesAsync", 13020, LEGACY,               \
      BATCH_3D(a, 1))                                                                              \
    X(cuMemcpy3DWithAttributesAsync_ptsz, "cuMemcpy3DWithAttributesAsync", 13020, PER_THREAD,      \
      BATCH_3D(a, 1))                                                                              \
    X(cuMemsetD8_v2, "cuMemsetD8", 3020, LEGACY, SET(1))                                           \
    X(cuMemsetD8_v2_ptds, "cuMemsetD8", 7000, PER_THREAD, SET(1))                                  \
    X(cuMemsetD8Async, "cuMemsetD8Async", 3020, LEGACY, SET(1))                                    \
    X(cuMemsetD8Async_ptsz, "cuMemsetD8Async", 7000, PER_THREAD, SET(1))                           \
    X(cuMemsetD16_v2, "cuMemsetD16", 3020, LEGACY, SET(2))                                         \
    X(cuMemsetD16_v2_ptds, "cuMemsetD16", 7000, PER_THREAD, SET(2))                                \
    X(cuMemsetD16Async, "cuMemsetD16Async", 3020, LEGACY, SET(2))                                  \
    X(cuMemsetD16Async_ptsz, "cuMemsetD16Async", 7000, PER_THREAD, SET(2))                         \
    X(cuMemsetD32_v2, "cuMemsetD32", 3020, LEGACY, SET(4))                                         \
    X(cuMemsetD32_v2_ptds, "cuMemsetD32", 7000, PER_THREAD, SET(4))                                \
    X(cuMemsetD32Async, "cuMemsetD32Async", 3020, LEGACY, SET(4))                                  \
    X(cuMemsetD32Async_ptsz, "cuMemsetD32Async", 7000, PER_THREAD, SET(4))                         \
    X(cuMemsetD2D8_v2, "cuMemsetD2D8", 3020, LEGACY, SET_2D(1))                                    \
    X(cuMemsetD2D8_v2_ptds, "cuMemsetD2D8", 7000, PER_THREAD, SET_2D(1))                           \
    X(cuMemsetD2D8Async, "cuMemsetD2D8Async", 3020, LEGACY, SET_2D(1))                             \
    X(cuMemsetD2D8Async_ptsz, "cuMemsetD2D8Async", 7000, PER_THREAD, SET_2D(1))                    \
    X(cuMemsetD2D16_v2, "cuMemsetD2D16", 3020, LEGACY, SET_2D(2))                                  \
    X(cuMemsetD2D16_v2_ptds, "cuMemsetD2D16", 7000, PER_THREAD, SET_2D(2))                         \
    X(cuMemsetD2D16Async, "cuMemsetD2D16Async", 3020, LEGACY, SET_2D(2))                           \
    X(cuMemsetD2D16Async_ptsz, "cuMemsetD2D16Async", 7000, PER_THREAD, SET_2D(2))                  \
    X(cuMemsetD2D32_v2, "cuMemsetD2D32", 3020, LEGACY, SET_2D(4))                                  \
    X(cuMemsetD2D32_v2_ptds, "cuMemsetD2D32", 7000, PER_THREAD, SET_2D(4))                         \
    X(cuMemsetD2D32Async, "cuMemsetD2D32Async", 3020, LEGACY, SET_2D(4))                           \
    X(cuMemsetD2D32Async_ptsz, "cuMemsetD2D32Async", 7000, PER_THREAD, SET_2D(4))                  \
    X(cuStreamWriteValue32, "cuStreamWriteValue32", 8000, LEGACY, WRITE(4))                        \
    X(cuStreamWriteValue32_ptsz, "cuStreamWriteValue32", 8000, PER_THREAD, WRITE(4))               \
    X(cuStreamWriteValue32_v2, "cuStreamWriteValue32", 11070, LEGACY, WRITE(4))                    \
    X(cuStreamWriteValue32_v2_ptsz, "cuStreamWriteValue32", 11070, PER_THREAD, WRITE(4))           \
    X(cuStreamWriteValue64, "cuStreamWriteValue64", 9000, LEGACY, WRITE(8))                        \
    X(cuStreamWriteValue64_ptsz, "cuStreamWriteValue64", 9000, PER_THREAD, WRITE(8))               \
    X(cuStreamWriteValue64_v2, "cuStreamWriteValue64", 11070, LEGACY, WRITE(8))                    \
    X(cuStreamWriteValue64_v2_ptsz, "cuStreamWriteValue64", 11070, PER_THREAD, WRITE(8))           \
    X(cuGraphAddMemcpyNode, "cuGraphAddMemcpyNode", 10000, LEGACY, COPY_3D(e))                     \
    X(cuGraphMemcpyNodeSetParams, "cuGraphMemcpyNodeSetParams", 10000, LEGACY, COPY_3D(b))         \
    X(cuGraphExecMemcpyNodeSetParams, "cuGraphExecMemcpyNodeSetParams", 10020, LEGACY, COPY_3D(c)) \
    X(cuGraphAddMemsetNode, "cuGraphAddMemsetNode", 10000, LEGACY, SET_NODE(e))                    \
    X(cuGraphMemsetNodeSetParams, "cuGraphMemsetNodeSetParams", 10000, LEGACY, SET_NODE(b))        \
    X(cuGraphExecMemsetNodeSetParams, "cuGraphExecMemsetNodeSetParams", 10020, LEGACY,             \
      SET_NODE(c))                                                                                 \
    X(cuGraphAddNode, "cuGraphAddNode", 12020, LEGACY, ANY_NODE(e))                                \
    X(cuGraphAddNode_v2, "cuGraphAddNode", 12030, LEGACY, ANY_NODE(f))                             \
    X(cuGraphAddNode_v3, "cuGraphAddNode", 13040, LEGACY, ANY_NODE(f))                             \
    X(cuGraphNodeSetParams, "cuGraphNodeSetParams", 12020, LEGACY, ANY_NODE(b))                    \
    X(cuGraphNodeSetParams_v2, "cuGraphNodeSetParams", 13040, LEGACY, ANY_NODE(b))                 \
    X(cuGraphExecNodeSetParams, "cuGraphExecNodeSetParams", 12020, LEGACY, ANY_NODE(c))            \
    X(cuGraphInstantiate, "cuGraphInstantiate", 10000, LEGACY, WHOLE_GRAPH())                      \
    X(cuGraphInstantiate_v2, "cuGraphInstantiate", 11000, LEGACY, WHOLE_GRAPH())                   \
    X(cuGraphInstantiateWithFlags, "cuGraphInstantiateWithFlags", 11040, LEGACY, WHOLE_GRAPH())    \
    X(cuGraphInstantiateWithParams, "cuGraphInstantiateWithParams", 12000, LEGACY, WHOLE_GRAPH())  \
    X(cuGraphInstantiateWithParams_ptsz, "cuGraphInstantiateWithParams", 12000, PER_THREAD,        \
      WHOLE_GRAPH())                                                                               \
    X(cuGraphExecUpdate, "cuGraphExecUpdate", 10020, LEGACY, WHOLE_GRAPH())                        \
    X(cuGraphExecUpdate_v2, "cuGraphExecUpdate", 12000, LEGACY, WHOLE_GRAPH())                     \
    X(cuMemGetAccess, "cuMemGetAccess", 10020, LEGACY, QUERY(c))                                   \
    X(cuMemGetAllocationPropertiesFromHandle, "cuMemGetAllocationPropertiesFromHandle", 10020,     \
      LEGACY, SHARED_HANDLE(b))                                                                    \
    X(cuMemGetHandleForAddressRange, "cuMemGetHandleForAddressRange", 11070, LEGACY,               \
      SHARED_RANGE(b, c))                                                                          \
    X(cuMulticastBindMem, "cuMulticastBindMem", 12010, LEGACY, SHARED_HANDLE(c))                   \
    X(cuMulticastBindMem_v2, "cuMulticastBindMem", 13010, LEGACY, SHARED_HANDLE(d))                \
    X(cuMulticastBindAddr, "cuMulticastBindAddr", 12010, LEGACY, SHARED_RANGE(c, d))               \
    X(cuMulticastBindAddr_v2, "cuMulticastBindAddr", 13010, LEGACY, SHARED_RANGE(d, e))            \
    X(cuLogicalEndpointBindMem, "cuLogicalEndpointBindMem", 13030, LEGACY, SHARED_HANDLE(d))       \
    X(cuLogicalEndpointBindAddr, "cuLogicalEndpointBindAddr", 13030, LEGACY, SHARED_RANGE(d, e))   \
    X(cuGraphAddMemAllocNode, "cuGraphAddMemAllocNode", 11040, LEGACY, ALLOCATION_NODE())

DRIVER_CHECKED(FORWARDED_DECLARATION)
