/** Computes for some seconds under two methods. */
public class BusyRuntime {
    static volatile long sum;

    static void inner() {
        for (int i = 0; i < 100000; i++) sum += i;
    }

    static void outer() {
        for (long end = System.nanoTime() + 10000000000L; System.nanoTime() < end; ) inner();
    }

    public static void main(String[] arguments) {
        outer();
    }
}
