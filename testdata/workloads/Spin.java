/** Spin.main > Spin.fib, for as many CPU seconds as the first argument says. */
public class Spin {
    static int fib(int n) {
        return n < 2 ? n : fib(n - 1) + fib(n - 2);
    }

    public static void main(String[] arguments) {
        var threads = java.lang.management.ManagementFactory.getThreadMXBean();
        double end = threads.getCurrentThreadCpuTime() + Double.parseDouble(arguments[0]) * 1e9;
        while (threads.getCurrentThreadCpuTime() < end) {
            fib(30);
        }
    }
}
