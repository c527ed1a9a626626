import java.lang.management.ManagementFactory;

/**
 * Spends 75% of its time under heavy and 25% under light, in small calls, for the seconds of CPU
 * time that it is given.
 */
public class JavaSplit {
    interface Mixer {
        long mix(long value);
    }

    static final Mixer[] mixers = {value -> value * 31, value -> value >>> 1, value -> value ^ 77};
    static final long[] from = new long[64], to = new long[64];
    static long state = 1;

    static void work(int rounds) {
        for (int i = 0; i < rounds; i++) {
            state += mixers[i % mixers.length].mix(state);
            System.arraycopy(from, 0, to, 0, (int) state & 63);
        }
    }

    static void heavy() {
        work(30_000);
    }

    static void light() {
        work(10_000);
    }

    public static void main(String[] arguments) {
        var threads = ManagementFactory.getThreadMXBean();
        long end = threads.getCurrentThreadCpuTime() + (long) (Double.parseDouble(arguments[0]) * 1e9);
        while (threads.getCurrentThreadCpuTime() < end) {
            heavy();
            light();
        }
    }
}
