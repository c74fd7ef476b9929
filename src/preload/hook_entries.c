/*
 * The exported symbol of each hook: a few instructions that do nothing, and a jump to hook_SYMBOL.
 *
 * UCX follows allocations by writing a jump over the start of the driver's functions, which are
 * ours. It must first move those bytes elsewhere, and knows only a few instructions. Where it meets
 * another, it drops all its caches in silence. So no compiler gets to choose them.
 */
#include "driver/entry_points.h"

#ifdef __aarch64__
/* UCX writes 16 bytes. It keeps x15 for itself, and needs one more of x9 to x14. */
#define ROOM_FOR_A_PATCH ".rept 4; movz x9, 0; .endr\n"
#define JUMP "b"
#else
/* UCX writes 5 or 12 bytes. The first seven are `sub $0, %rsp`, which an assembler would shorten.
 */
#define ROOM_FOR_A_PATCH ".byte 0x48, 0x81, 0xec, 0, 0, 0, 0; mov $0, %eax\n"
#define JUMP "jmp"
#endif

// clang-format off
#define ENTRY(symbol, ...)                         \
    __asm__(".pushsection .text\n"                 \
            ".globl " #symbol "\n"                 \
            ".type " #symbol ", %function\n"       \
            ".p2align 4\n"                         \
            #symbol ":\n"                          \
            ".cfi_startproc\n"                     \
            ROOM_FOR_A_PATCH                       \
            JUMP " hook_" #symbol "\n"             \
            ".cfi_endproc\n"                       \
            ".size " #symbol ", . - " #symbol "\n" \
            ".popsection");
// clang-format on

DRIVER_OPERATIONS(ENTRY)
