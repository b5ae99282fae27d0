/* main > outer > often calls getppid 30 times, and main > outer > seldom 10 times. x86-64 only. */
#include "burn.h"
#include <sys/syscall.h>

/* The C library's wrapper has no frame pointer, and would hide its caller from ftrace. */
INLINE void call(void)
{
    volatile long number = SYS_getppid;
    long result = number;
    __asm__ volatile("syscall" : "+a"(result) : : "rcx", "r11", "memory");
}

FRAME void often(void) { call(); }
FRAME void seldom(void) { call(); }

FRAME void outer(int round)
{
    if (round % 4)
        often();
    else
        seldom();
}

int main(void)
{
    for (int round = 0; round < 40; round++)
        outer(round);
    return 0;
}
