/* 300 threads that each start a successor and exit. After SIGUSR1 the last 300 burn SECONDS between them. */
#include "burn.h"
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <unistd.h>

enum { THREADS = 300 };
static double total;
static atomic_int settled, finished;

static void settle(int number) { settled = number; }
static void start(void);

FRAME void last_work(void) { BURN(total / THREADS); }

static void *live(void *arg)
{
    usleep(20000 + random() % 200000);
    if (settled) {
        last_work();
        finished++;
    } else {
        start();
    }
    return arg;
}

static void start(void)
{
    pthread_t thread;
    if (pthread_create(&thread, NULL, live, NULL) || pthread_detach(thread))
        abort();
}

int main(int argc, char **argv)
{
    total = duration(argc, argv);
    signal(SIGUSR1, settle);
    for (int i = 0; i < THREADS; i++)
        start();
    while (finished < THREADS)
        usleep(10000);
    return 0;
}
