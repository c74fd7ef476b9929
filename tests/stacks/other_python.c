/* An interpreter that gpupool does not know. */
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <unistd.h>

const char *Py_GetVersion(void);
void call_as_a_greenlet(void (*call)(void));

/* CPython 3.10 writes its answer anew at each call, so two must not overlap. */
const char *Py_GetVersion(void)
{
    static atomic_flag writing = ATOMIC_FLAG_INIT;
    if (atomic_flag_test_and_set(&writing))
        abort();
    usleep(30000);
    atomic_flag_clear(&writing);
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
