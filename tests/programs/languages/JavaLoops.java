import java.lang.management.ManagementFactory;

/**
 * Spends nearly all of the seconds of CPU time that it is given in a counted loop, whose method is
 * small enough to be inlined.
 */
public class JavaLoops {
    static long state = 1;

    static long churn(long value, int rounds) {
        for (int i = 0; i < rounds; i++)
            value = value * value + i;
        return value;
    }

    static void caller(int rounds) {
        state = churn(state, rounds);
    }

    public static void main(String[] arguments) {
        var threads = ManagementFactory.getThreadMXBean();
        for (int i = 0; i < 20_000; i++)
            caller(200);
        long end = threads.getCurrentThreadCpuTime() + (long) (Double.parseDouble(arguments[0]) * 1e9);
        while (threads.getCurrentThreadCpuTime() < end)
            caller(1_000_000);
    }
}
