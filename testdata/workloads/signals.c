/* signals SECONDS [alt]: burns in a handler that interrupts a loop, on its own stack with "alt". */
#include "burn.h"
#include <signal.h>
#include <sys/time.h>

static double total;
static volatile sig_atomic_t done;

FRAME void in_handler(void) { BURN(total); }

FRAME void on_signal(int number)
{
    in_handler();
    done = number;
}

FRAME void interrupted(void)
{
    while (!done)
        SPIN(1000);
}

int main(int argc, char **argv)
{
    static char other_stack[1 << 16];
    total = duration(argc, argv);
    sigaltstack(&(stack_t){.ss_sp = other_stack, .ss_size = sizeof other_stack}, NULL);
    sigaction(SIGVTALRM, &(struct sigaction){.sa_handler = on_signal, .sa_flags = argc > 2 ? SA_ONSTACK : 0}, NULL);
    setitimer(ITIMER_VIRTUAL, &(struct itimerval){.it_value.tv_usec = 1000}, NULL);
    interrupted();
    return 0;
}
