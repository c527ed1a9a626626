/** Threads queue for a monitor while another is idle in it. It prints how long they took. */
public class LockMonitors {
    static final Object ledger = new Object(), news = new Object();
    static long waitedNs;

    static void post() throws InterruptedException {
        for (int i = 0; i < 10; i++) {
            long asked = System.nanoTime();
            synchronized (ledger) {
                waitedNs += System.nanoTime() - asked;
                Thread.sleep(10);
            }
            Thread.sleep(1);
        }
    }

    static void expectNews() throws InterruptedException {
        synchronized (news) {
            news.wait();
        }
    }

    interface Body {
        void run() throws InterruptedException;
    }

    static Thread start(Body body) {
        Thread thread = new Thread(() -> {
            try {
                body.run();
            } catch (InterruptedException stop) {
                return;
            }
        });
        thread.start();
        return thread;
    }

    public static void main(String[] arguments) throws InterruptedException {
        Thread idle = start(LockMonitors::expectNews);
        Thread[] threads = {start(LockMonitors::post), start(LockMonitors::post), start(LockMonitors::post)};
        for (Thread thread : threads)
            thread.join();
        idle.interrupt();
        System.out.println(waitedNs);
    }
}
