// Keeps the JVM's own code busy: threads, the compiler, the collector, and null checks by fault.
import java.util.TreeMap;
import java.util.stream.IntStream;

public class Everyday {
    static long tally(int seed) {
        var totals = new TreeMap<String, Long>();
        long failures = 0;
        for (int i = 0; i < 20000; i++) {
            String key = i % 1000 == 0 ? null : Integer.toHexString(i * seed % 997);
            try {
                totals.merge(key, (long) key.length(), Long::sum);
            } catch (NullPointerException expected) {
                failures++;
            }
        }
        System.gc();
        return totals.hashCode() + failures;
    }

    public static void main(String[] arguments) {
        System.out.println(IntStream.range(1, 5).parallel().mapToLong(Everyday::tally).sum());
    }
}
