/* The forwarded functions that the simulation has no use for. They are only counted, or failed. */
#include "driver/checked_calls.h"
#include "state.h"

static CUresult stand_in(const char *symbol)
{
    __attribute__((cleanup(sim_leave))) struct sim_call entered = sim_enter(symbol);
    return entered.error;
}

#define STAND_IN(symbol, ...)                                               \
    __attribute__((weak)) CUresult forwarded_##symbol(FORWARDED_PARAMETERS) \
    {                                                                       \
        return stand_in(#symbol);                                           \
    }

DRIVER_LAUNCHES(STAND_IN)
DRIVER_LOADS(STAND_IN)
DRIVER_CHECKED(STAND_IN)
