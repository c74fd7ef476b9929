/* cuIpcGetMemHandle, for a block and not the segment around it. Hold no lock. */
#pragma once

#include "driver/abi.h"

CUresult ipc_export(CUipcMemHandle *handle, CUdeviceptr address);

/* Says why spilled memory cannot be exported, and gives the error. */
CUresult ipc_refuse_spilled(void);
