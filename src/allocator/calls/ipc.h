/* cuIpcGetMemHandle, for a block and not the segment around it. Hold no lock. */
#pragma once

#include "driver/abi.h"

CUresult ipc_export(CUipcMemHandle *handle, CUdeviceptr address);
