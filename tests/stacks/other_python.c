/* All that gpupool asks of an interpreter before it decides that it does not know it. */
#include <stdlib.h>

const char *Py_GetVersion(void);

const char *Py_GetVersion(void)
{
    return getenv("OTHER_PYTHON");
}
