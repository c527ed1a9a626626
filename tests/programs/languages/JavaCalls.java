import java.nio.ByteBuffer;
import java.nio.channels.FileChannel;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;

/**
 * usage: JavaCalls stops|jumps|wait. Its threads make calls on files that the virtual machine never
 * makes for itself, while the compilers and the collector run and null pointers raise signals. Then
 * it prints whether it has to stop at its calls. Unless it is told to expect stops, it waits for
 * jumps. With "wait" it first does the attach handshake.
 */
public class JavaCalls {
    static final int THREADS = 3, ROUNDS = 150, PROBES = 200;
    static volatile int[] garbage;

    static int lengthOf(int[] array) {
        try {
            return array.length;
        } catch (NullPointerException expected) {
            return 0;
        }
    }

    static void work(String name) {
        try {
            for (int i = 0; i < ROUNDS; i++) {
                Path folder = Files.createDirectory(Path.of(name)), file = folder.resolve("a");
                try (FileChannel channel = FileChannel.open(file, StandardOpenOption.CREATE,
                                                            StandardOpenOption.WRITE)) {
                    channel.write(ByteBuffer.allocate(16), 8);
                    channel.truncate(4);
                }
                Files.delete(Files.move(file, folder.resolve("b")));
                Files.delete(folder);
                garbage = new int[20000];
                lengthOf(i % 50 == 0 ? null : garbage);
            }
        } catch (java.io.IOException error) {
            throw new RuntimeException(error);
        }
    }

    static long switches() throws Exception {
        String status = Files.readString(Path.of("/proc/thread-self/status"));
        int start = status.indexOf('\t', status.indexOf("\nvoluntary_ctxt_switches")) + 1;
        return Long.parseLong(status.substring(start, status.indexOf('\n', start)));
    }

    static boolean stops() throws Exception {
        long before = switches();
        for (int i = 0; i < PROBES; i++)
            new java.io.File("/").canRead();
        return switches() - before >= PROBES / 2;
    }

    /** After a library is loaded, it takes a moment until the jumps are trusted. */
    static boolean staysOnStops(boolean isPatient) throws Exception {
        long end = System.nanoTime() + (isPatient ? 30_000_000_000L : 0);
        while (stops())
            if (System.nanoTime() > end)
                return true;
        return false;
    }

    public static void main(String[] arguments) throws Exception {
        if (arguments[0].equals("wait")) {
            System.out.println("ready");
            System.in.read();
        }
        boolean isPatient = !arguments[0].equals("stops");
        staysOnStops(isPatient);
        Thread[] threads = new Thread[THREADS];
        for (int i = 0; i < THREADS; i++) {
            String name = String.valueOf(i);
            (threads[i] = new Thread(() -> work(name))).start();
        }
        for (Thread thread : threads)
            thread.join();
        System.out.println(staysOnStops(isPatient) ? "stops" : "jumps");
    }
}
