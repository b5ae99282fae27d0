// Names with parentheses and braces in them, a third of the CPU time each.
#include "burn.h"
#include <functional>

template <class T> FRAME void holder(double s) { BURN(s); }

namespace {
FRAME void hidden(double s) { BURN(s); }
} // namespace

int main(int argc, char **argv)
{
    double third = duration(argc, argv) / 3;
    holder<std::function<int(int)>>(third);
    hidden(third);
    [](double s) FRAME { BURN(s); }(third);
    return 0;
}
