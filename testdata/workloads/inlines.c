/* main > inline_host > inlined_middle > inlined_leaf, the last two inlined. */
#include "burn.h"

INLINE void inlined_leaf(double s) { BURN(s); }
INLINE void inlined_middle(double s) { inlined_leaf(s); }
static FRAME void inline_host(double s) { inlined_middle(s); }

int main(int argc, char **argv)
{
    inline_host(duration(argc, argv));
    return 0;
}
