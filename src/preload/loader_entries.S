/*
 * The exported dlsym and dlopen. glibc resolves RTLD_NEXT, RTLD_DEFAULT and a library's name for
 * whoever its return address names, so each asks its route where to go, and jumps there with the
 * caller's return address in place. A C tail call would do so only at some optimisation levels.
 */
#if defined(__x86_64__)
#include <cet.h>
#endif

    .macro entry name, route
    .globl \name
    .type \name, %function
    .p2align 4
\name:
    .cfi_startproc
#if defined(__x86_64__)
    _CET_ENDBR
    sub $24, %rsp
    .cfi_adjust_cfa_offset 24
    mov %rdi, (%rsp)
    mov %rsi, 8(%rsp)
    mov 24(%rsp), %rdx
    call \route
    mov (%rsp), %rdi
    mov 8(%rsp), %rsi
    add $24, %rsp
    .cfi_adjust_cfa_offset -24
    jmp *%rax
#elif defined(__aarch64__)
    hint 34 /* bti c */
    stp x29, x30, [sp, -32]!
    .cfi_def_cfa_offset 32
    .cfi_offset x29, -32
    .cfi_offset x30, -24
    mov x29, sp
    stp x0, x1, [sp, 16]
    mov x2, x30
    bl \route
    mov x16, x0
    ldp x0, x1, [sp, 16]
    ldp x29, x30, [sp], 32
    .cfi_def_cfa_offset 0
    .cfi_restore x29
    .cfi_restore x30
    br x16
#endif
    .cfi_endproc
    .size \name, . - \name
    .endm

    .text
    entry dlsym, dlsym_route
    entry dlopen, dlopen_route

    .section .note.GNU-stack, "", %progbits
