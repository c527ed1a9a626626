import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.Executors;
import java.util.concurrent.locks.Condition;
import java.util.concurrent.locks.Lock;
import java.util.concurrent.locks.LockSupport;
import java.util.concurrent.locks.ReentrantLock;
import java.util.concurrent.locks.ReentrantReadWriteLock;

/**
 * Makes threads wait for locks of each kind, a known number of times, while others are idle. It
 * does the attach handshake. With "stuck", it begins with two threads in a deadlock, and two that
 * wait for locks that it releases at the first line of input.
 */
public class JavaLocks {
    static final int ROUNDS = 3;

    static class Account {
        final ReentrantLock guard = new ReentrantLock();
    }

    static final Object ledger = new Object(), news = new Object();
    static final ReentrantLock journal = new ReentrantLock();
    static final ReentrantReadWriteLock catalogue = new ReentrantReadWriteLock();
    static final Account savings = new Account();
    static final Map<Thread, Path> tasks = new ConcurrentHashMap<>();

    static Thread start(Runnable body) {
        Thread thread = new Thread(body);
        thread.setDaemon(true);
        thread.start();
        return thread;
    }

    /** Starts a thread, and returns once that sleeps on its futex. */
    static Thread startAsleep(Runnable body) throws Exception {
        CountDownLatch known = new CountDownLatch(1);
        Thread thread = start(() -> {
            try {
                tasks.put(Thread.currentThread(), Path.of("/proc/thread-self").toRealPath());
            } catch (IOException error) {
                throw new AssertionError(error);
            }
            known.countDown();
            body.run();
        });
        known.await();
        awaitSleep(thread);
        return thread;
    }

    static void awaitSleep(Thread thread) throws Exception {
        while (thread.getState() == Thread.State.RUNNABLE || !isParked(tasks.get(thread)))
            Thread.sleep(1);
    }

    /** HotSpot's waits are for private futexes, with a bit set. */
    static boolean isParked(Path task) throws Exception {
        String[] call = Files.readString(task.resolve("syscall")).split(" ");
        return call.length > 2 && (Long.decode(call[2]) & 0xff) == 0x89;
    }

    static void post(Object monitor) {
        synchronized (monitor) {
            monitor.hashCode();
        }
    }

    static void audit(Object monitor) {
        synchronized (monitor) {
            monitor.hashCode();
        }
    }

    static void write(Lock lock) {
        lock.lock();
        lock.unlock();
    }

    static void holdMonitor(Object monitor, Runnable waiter) throws Exception {
        Thread thread;
        synchronized (monitor) {
            thread = startAsleep(waiter);
        }
        thread.join();
    }

    static void holdLock(Lock lock, Runnable waiter) throws Exception {
        lock.lock();
        Thread thread = startAsleep(waiter);
        lock.unlock();
        thread.join();
    }

    static void contend() throws Exception {
        Account account = new Account();
        for (int i = 0; i < ROUNDS; i++) {
            System.gc(); // It moves the locks, and then none is young enough to move in a wait.
            holdMonitor(ledger, () -> post(ledger));
            holdMonitor(ledger, () -> audit(ledger));
            holdMonitor(JavaLocks.class, () -> post(JavaLocks.class));
            holdMonitor(account, () -> post(account));
            holdLock(journal, () -> write(journal));
            holdLock(catalogue.writeLock(), () -> write(catalogue.readLock()));
            holdLock(savings.guard, () -> write(savings.guard));
            holdLock(account.guard, () -> write(account.guard));
        }
    }

    static void idle() throws Exception {
        ReentrantLock lock = new ReentrantLock();
        Condition never = lock.newCondition();
        Executors.newFixedThreadPool(1).submit(() -> { }).get();
        startAsleep(LockSupport::park);
        startAsleep(() -> {
            lock.lock();
            never.awaitUninterruptibly();
        });
        startAsleep(() -> {
            synchronized (news) {
                try {
                    news.wait();
                } catch (InterruptedException error) {
                    throw new AssertionError(error);
                }
            }
        });
    }

    static void deadlock() throws Exception {
        Account account = new Account();
        CountDownLatch other = new CountDownLatch(1);
        Thread first = startAsleep(() -> {
            synchronized (account) {
                while (other.getCount() > 0)
                    LockSupport.park();
                write(account.guard);
            }
        });
        startAsleep(() -> {
            account.guard.lock();
            post(account);
        });
        other.countDown();
        LockSupport.unpark(first);
        while (!account.guard.hasQueuedThreads())
            Thread.sleep(1);
        awaitSleep(first);
    }

    static void holdAcrossAttach() throws Exception {
        Thread[] threads = new Thread[2];
        System.gc();
        deadlock();
        journal.lock();
        synchronized (ledger) {
            threads[0] = startAsleep(() -> post(ledger));
            threads[1] = startAsleep(() -> write(journal));
            System.out.println("ready");
            while (System.in.read() != '\n')
                continue;
        }
        journal.unlock();
        for (Thread thread : threads)
            thread.join();
    }

    public static void main(String[] arguments) throws Exception {
        idle();
        if (arguments.length > 0) {
            holdAcrossAttach();
            System.out.println("done");
        } else {
            System.out.println("ready");
        }
        for (int next; (next = System.in.read()) >= 0;) {
            if (next != '\n')
                continue;
            idle();
            contend();
            System.out.println("done");
        }
        System.exit(0);
    }
}
