/*
 * Usage: run-plugin LIBRARY FUNCTION [deep|deep-lazy]. Loads it as Python loads an extension, or
 * with RTLD_DEEPBIND as Julia does, and calls it.
 */
#include <dlfcn.h>
#include <string.h>

int main(int argc, char **argv)
{
    int flags = argc > 3 ? RTLD_DEEPBIND : RTLD_LOCAL;
    flags |= argc > 3 && strstr(argv[3], "lazy") ? RTLD_LAZY : RTLD_NOW;
    void *library = argc >= 3 ? dlopen(argv[1], flags) : NULL;
    int (*function)(void) = library ? (int (*)(void))dlsym(library, argv[2]) : NULL;
    return function ? function() : 2;
}
