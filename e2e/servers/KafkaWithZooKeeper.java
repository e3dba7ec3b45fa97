import java.io.File;
import java.net.InetSocketAddress;
import org.apache.zookeeper.server.ServerCnxnFactory;
import org.apache.zookeeper.server.ZooKeeperServer;

/** Runs a broker and its ZooKeeper in one process. Arguments: ZooKeeper's port, the broker's settings file. */
public class KafkaWithZooKeeper {
  public static void main(String[] args) throws Exception {
    var zooKeeper = new ZooKeeperServer(new File("zk"), new File("zk"), 2000);
    ServerCnxnFactory.createFactory(new InetSocketAddress("127.0.0.1", Integer.parseInt(args[0])), 100).startup(zooKeeper);
    // The session of a killed broker would keep its id registered until the session expires.
    zooKeeper.getZKDatabase().getSessions().forEach(zooKeeper::closeSession);
    kafka.Kafka.main(new String[] {args[1]});
  }
}
