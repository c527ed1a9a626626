// Waits on a monitor three times.
public class Monitors {
    public static void main(String[] arguments) throws Exception {
        Monitors lock = new Monitors();
        for (int i = 0; i < 3; i++) {
            synchronized (lock) {
                lock.wait(1);
            }
        }
    }
}
