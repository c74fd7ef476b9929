/* Usage: run-plugin LIBRARY FUNCTION. Loads it as Python loads an extension, and calls it. */
#include <dlfcn.h>
#include <stddef.h>

int main(int argc, char **argv)
{
    void *library = argc == 3 ? dlopen(argv[1], RTLD_NOW | RTLD_LOCAL) : NULL;
    int (*function)(void) = library ? (int (*)(void))dlsym(library, argv[2]) : NULL;
    return function ? function() : 2;
}
