under_test += shared_module('fast-clock', 'fast_clock.c', dependencies: glibc)
