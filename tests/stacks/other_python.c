/* An interpreter that gpupool does not know. */
#include <stdint.h>
#include <stdlib.h>

const char *Py_GetVersion(void);
void call_as_a_greenlet(void (*call)(void));

const char *Py_GetVersion(void)
{
    return getenv("OTHER_PYTHON");
}

/* While a greenlet runs, the stack beyond its start holds whatever another left there. */
__attribute__((no_sanitize("address"))) void call_as_a_greenlet(void (*call)(void))
{
    volatile uintptr_t *return_address = (uintptr_t *)__builtin_frame_address(0) + 1;
    uintptr_t kept = *return_address;
    *return_address = 16;
    call();
    *return_address = kept;
}
