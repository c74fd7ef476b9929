/* The driver's own way of finding its functions. */
#include "preload/lookup.h"

CUresult cuGetProcAddress(const char *name, void **function, int version, cuuint64_t flags)
{
    driver_load();
    struct procedure_query query = {name, version, flags, __builtin_return_address(0)};
    CUresult result = DRIVER(cuGetProcAddress, name, function, version, flags);
    if (result == CUDA_SUCCESS)
        lookup_substitute_procedure(query, function);
    return result;
}

CUresult cuGetProcAddress_v2(const char *name, void **function, int version, cuuint64_t flags,
                             CUdriverProcAddressQueryResult *status)
{
    driver_load();
    struct procedure_query query = {name, version, flags, __builtin_return_address(0)};
    CUresult result = DRIVER(cuGetProcAddress_v2, name, function, version, flags, status);
    if (result == CUDA_SUCCESS)
        lookup_substitute_procedure(query, function);
    return result;
}
