/* Calls a tiny library function, so that much of the time is in its PLT stub. Build with -fno-builtin. */
#include "burn.h"

FRAME void caller(void)
{
    for (long i = 0; i < 100000; i++)
        __asm__ volatile("" : : "r"(labs(i)));
}

int main(int argc, char **argv)
{
    for (double end = CPU() + duration(argc, argv); CPU() < end;)
        caller();
    return 0;
}
