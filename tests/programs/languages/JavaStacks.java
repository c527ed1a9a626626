import java.io.IOException;
import java.io.RandomAccessFile;
import java.io.UncheckedIOException;
import java.lang.invoke.MethodHandles;
import java.nio.charset.StandardCharsets;
import java.nio.file.Path;
import java.util.StringJoiner;

/**
 * Reaches one system call, ftruncate, under many kinds of frames, and prints its own stack each
 * time. It does the attach handshake; a line of input is "frames", "reuse" or "scribble". Run it
 * with -Xbatch, so that a method is compiled as soon as it is hot.
 */
public class JavaStacks {
    static final int HOT = 30_000;
    static final StackWalker walker = StackWalker.getInstance(StackWalker.Option.SHOW_HIDDEN_FRAMES);
    static RandomAccessFile file;
    static long sum;

    static long describe() {
        StringJoiner line = new StringJoiner(" ", "stack ", "");
        walker.forEach(frame -> line.add(frame.getClassName().replaceAll("/0x.*", "") + "."
                + frame.getMethodName() + ":" + frame.getFileName() + ":" + frame.getLineNumber()));
        System.out.println(line);
        return 0;
    }

    /** The tests keep this from being inlined, or its rare branch would deoptimise its callers. */
    static void mark(int callsLeft) {
        try {
            if (callsLeft == 0)
                file.setLength(describe());
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }

    static void inner(int i) {
        sum += i;
        mark(HOT - i);
    }

    static void outer(int i) {
        sum ^= i;
        inner(i);
    }

    /** Its arguments overflow the registers, so calls between tiers move the stack pointer. */
    static void wide(int i, long a, long b, long c, long d, long e, long f, long g, double h) {
        sum += a + b + c + d + e + f + g + (long) h;
        outer(i);
    }

    static void inlined() {
        for (int i = 0; i <= HOT; i++)
            wide(i, 1, 2, 3, 4, 5, 6, 7, 8);
    }

    /** It is called once, so it can only be compiled while it runs. */
    static void replacedOnStack() {
        for (int i = 0; i <= 10 * HOT; i++)
            mark(10 * HOT - i);
    }

    static class Shape {
        int sides() {
            return 0;
        }
    }

    static class Square extends Shape {
        static {
            mark(0);
        }

        int sides() {
            return 4;
        }
    }

    /** The tests keep this from being inlined. Loading Square deoptimises the caller's frame. */
    static void load(int i) {
        if (i == HOT)
            sum += new Square().hashCode();
    }

    static void assumeOneShape(Shape shape, int i) {
        sum += shape.sides();
        load(i);
        sum += shape.sides();
    }

    static void deoptimised() {
        Shape shape = new Shape();
        for (int i = 0; i <= HOT; i++)
            assumeOneShape(shape, i);
    }

    static synchronized void größe() {
        Runnable lambda = () -> mark(0);
        lambda.run();
    }

    static class Plugin0 implements Runnable {
        public void run() {
            for (int i = 0; i <= HOT; i++)
                mark(HOT - i);
        }
    }

    /** Each class is unloaded before the next, which differs only in its name, is loaded. */
    static void reuse() throws Exception {
        byte[] bytes = JavaStacks.class.getResourceAsStream("JavaStacks$Plugin0.class").readAllBytes();
        String text = new String(bytes, StandardCharsets.ISO_8859_1);
        for (int i = 1; i <= 4; i++) {
            runOnce(text.replace("Plugin0", "Plugin" + i).getBytes(StandardCharsets.ISO_8859_1));
            System.gc();
        }
    }

    static void runOnce(byte[] bytes) throws Exception {
        Class<?> plugin = MethodHandles.lookup().defineHiddenClass(bytes, true).lookupClass();
        ((Runnable) plugin.getDeclaredConstructor().newInstance()).run();
    }

    static void frames() throws Exception {
        mark(0);
        inlined();
        replacedOnStack();
        deoptimised();
        JavaStacks.class.getDeclaredMethod("größe").invoke(null);
    }

    static native void scribble();

    static void scribbled() {
        System.load(Path.of("libscribble.so").toAbsolutePath().toString());
        scribble();
    }

    public static void main(String[] arguments) throws Exception {
        file = new RandomAccessFile("marks", "rw");
        System.out.println("ready");
        for (int first; (first = System.in.read()) >= 0; System.out.println("done")) {
            while (System.in.read() != '\n')
                continue;
            if (first == 'r')
                reuse();
            else if (first == 's')
                scribbled();
            else
                frames();
        }
    }
}
