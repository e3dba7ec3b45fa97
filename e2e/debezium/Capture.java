import io.debezium.engine.DebeziumEngine;
import io.debezium.engine.format.Json;
import java.util.Properties;

/** Runs Debezium on the PostgreSQL at the loopback port `args[0]`, and prints each message as `[key, value]`. */
public class Capture {
  public static void main(String[] args) {
    var properties = new Properties();
    properties.put("name", "capture");
    properties.put("connector.class", "io.debezium.connector.postgresql.PostgresConnector");
    properties.put("offset.storage", "org.apache.kafka.connect.storage.MemoryOffsetBackingStore");
    properties.put("database.hostname", "127.0.0.1");
    properties.put("database.port", args[0]);
    properties.put("database.user", "postgres");
    properties.put("database.dbname", "postgres");
    properties.put("plugin.name", "pgoutput");
    properties.put("topic.prefix", "shop");
    // By default, JsonConverter writes a column's default in place of null.
    properties.put("converter.replace.null.with.default", "false");
    DebeziumEngine.create(Json.class)
        .using(properties)
        .notifying(event -> System.out.println("[" + event.key() + "," + event.value() + "]"))
        .build()
        .run();
  }
}
