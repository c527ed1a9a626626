// A web service with two faults for the tutorial to find. It prints its address.
//
//     java Orders.java
import com.sun.net.httpserver.HttpExchange;
import com.sun.net.httpserver.HttpServer;
import java.io.FileOutputStream;
import java.io.IOException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.concurrent.Executors;

public class Orders {
    static final Path PRICES = Path.of("prices.txt");
    static final Object stock = new Object();

    static String price() throws IOException {
        return Files.readAllLines(PRICES).get(0);
    }

    static void audit(String event) throws IOException {
        try (FileOutputStream log = new FileOutputStream("audit.log", true)) {
            for (String word : event.split(" ")) {
                log.write((word + "\n").getBytes());
                log.getFD().sync();
            }
        }
    }

    static void order(HttpExchange request) throws IOException {
        audit("sold one at " + price());
        reply(request);
    }

    static void reserve(HttpExchange request) throws IOException {
        synchronized (stock) {
            askWarehouse();
        }
        reply(request);
    }

    static void askWarehouse() throws IOException {
        try {
            Thread.sleep(20);
        } catch (InterruptedException interruption) {
            throw new IOException(interruption);
        }
    }

    static void reply(HttpExchange request) throws IOException {
        request.sendResponseHeaders(204, -1);
        request.close();
    }

    public static void main(String[] arguments) throws IOException {
        InetSocketAddress anyPort = new InetSocketAddress(InetAddress.getLoopbackAddress(), 0);
        HttpServer server = HttpServer.create(anyPort, 0);

        Files.writeString(PRICES, "9.99\n");
        server.createContext("/order", Orders::order);
        server.createContext("/reserve", Orders::reserve);
        server.setExecutor(Executors.newFixedThreadPool(8));
        server.start();
        System.out.println("http://127.0.0.1:" + server.getAddress().getPort());
    }
}
