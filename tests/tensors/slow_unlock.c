/* Preloaded, it has each of gpupool's threads linger over the first lock of Python's that it takes.
 */
#include <dlfcn.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <string.h>
#include <unistd.h>

atomic_int threads_with_the_lock;

int sem_post(sem_t *semaphore)
{
    static _Thread_local bool has_lingered;
    char name[16] = "";
    pthread_getname_np(pthread_self(), name, sizeof name);
    if (!has_lingered && strncmp(name, "gpupool-", strlen("gpupool-")) == 0) {
        has_lingered = true;
        threads_with_the_lock++;
        usleep(200 * 1000);
        threads_with_the_lock--;
    }
    return ((__typeof__(sem_post) *)dlsym(RTLD_NEXT, "sem_post"))(semaphore);
}
