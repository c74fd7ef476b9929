/* Three allocation pairs through the driver's exported symbols: a program, or a plug-in. */
#include "driver/abi.h"

int use_the_driver(void);

int use_the_driver(void)
{
    CUcontext context;
    if (cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context))
        return 1;
    for (int i = 0; i < 3; i++) {
        CUdeviceptr address;
        if (cuMemAlloc(&address, 4 << 20) || cuMemFree(address))
            return 1;
    }
    return 0;
}

#ifndef PLUGIN
int main(void)
{
    return use_the_driver();
}
#endif
