// Hashes 200 blocks and collects garbage 5 times: a target for the java-*.d scripts.
import java.security.MessageDigest;

public class Digests {
    public static void main(String[] arguments) throws Exception {
        MessageDigest md5 = MessageDigest.getInstance("MD5");
        for (int round = 0; round < 5; round++) {
            for (int block = 0; block < 40; block++)
                md5.update(new byte[1000]);
            System.gc();
        }
        System.out.println(md5.digest().length + " bytes");
    }
}
