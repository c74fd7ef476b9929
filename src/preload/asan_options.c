/*
 * AddressSanitizer refuses to start behind another preloaded library, in case that one hides its
 * malloc. gpupool does not. Built without sanitizers, which call this while they start.
 */

// NOLINTBEGIN(bugprone-reserved-identifier): the sanitizer names it
const char *__asan_default_options(void);

const char *__asan_default_options(void)
{
    return "verify_asan_link_order=0";
}
// NOLINTEND(bugprone-reserved-identifier)
