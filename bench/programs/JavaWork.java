/** For each line of input, does a fixed amount of work 40 calls deep, and prints its nanoseconds. */
public class JavaWork {
    static long state = 1;

    static void descend(int depth) {
        if (depth > 0) {
            descend(depth - 1);
            return;
        }
        for (int i = 0; i < 10_000; i++)
            state = state * 31 + (state >>> 33);
    }

    static long work() {
        long start = System.nanoTime();
        for (int i = 0; i < 30_000; i++)
            descend(40);
        return System.nanoTime() - start;
    }

    public static void main(String[] arguments) throws java.io.IOException {
        work();
        System.out.println("ready");
        for (int next; (next = System.in.read()) >= 0;)
            if (next == '\n')
                System.out.println(work() + "\ndone");
    }
}
