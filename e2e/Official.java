import module java.base;
import org.apache.pulsar.client.api.*;
import org.apache.pulsar.common.schema.KeyValue;
import org.apache.pulsar.common.schema.KeyValueEncodingType;

/** Pulsar's Java client. `write` produces to a topic for each case, and `check` verifies their copies. Arguments: action, URL, prefix. */
public class Official {
  public static class Order {
    public long id;
    public String note;
    public List<Integer> counts;
    public Instant at;
    public LocalDate day;

    public String toString() {
      return id + " " + note + " " + counts + " " + at + " " + day;
    }
  }

  record Case<T>(String name, Schema<T> schema, T value) {}

  static List<Case<?>> createCases() {
    var at = Instant.parse("2026-03-14T09:26:53.589Z");
    var order = new Order();
    order.id = 7;
    order.counts = List.of(1, 2);
    order.at = at;
    order.day = LocalDate.of(2020, 1, 2);
    return List.of(
        new Case<>("bytes", Schema.BYTES, new byte[] {-1, 0}),
        new Case<>("string", Schema.STRING, "Z\u00fcrich"),
        new Case<>("latin", new org.apache.pulsar.client.impl.schema.StringSchema(StandardCharsets.ISO_8859_1), "Z\u00fcrich"),
        new Case<>("boolean", Schema.BOOL, true),
        new Case<>("int8", Schema.INT8, (byte) -8),
        new Case<>("int16", Schema.INT16, (short) -16),
        new Case<>("int32", Schema.INT32, -32),
        new Case<>("int64", Schema.INT64, -64L),
        new Case<>("float", Schema.FLOAT, 1.5f),
        new Case<>("double", Schema.DOUBLE, -2.5),
        new Case<>("date", Schema.DATE, new Date(86_400_000L * 18263)),
        new Case<>("time", Schema.TIME, new java.sql.Time(3_723_004)),
        new Case<>("timestamp", Schema.TIMESTAMP, java.sql.Timestamp.from(at)),
        new Case<>("instant", Schema.INSTANT, at),
        new Case<>("localdate", Schema.LOCAL_DATE, order.day),
        new Case<>("localtime", Schema.LOCAL_TIME, LocalTime.of(1, 2, 3, 4000)),
        new Case<>("localdatetime", Schema.LOCAL_DATE_TIME, LocalDateTime.of(2020, 1, 2, 3, 4, 5)),
        new Case<>("avro", Schema.AVRO(org.apache.pulsar.client.api.schema.SchemaDefinition.<Order>builder()
            .withPojo(Order.class).withJSR310ConversionEnabled(true).build()), order),
        new Case<>("json", Schema.JSON(Order.class), order),
        new Case<>("protobuf", Schema.PROTOBUF_NATIVE(com.google.protobuf.Mixin.class),
            com.google.protobuf.Mixin.newBuilder().setName("n").setRoot("r").build()),
        new Case<>("inline", Schema.KeyValue(Schema.INT32, Schema.STRING, KeyValueEncodingType.INLINE), new KeyValue<>(1, "one")),
        new Case<>("separated", Schema.KeyValue(Schema.STRING, Schema.DOUBLE, KeyValueEncodingType.SEPARATED), new KeyValue<>("k", 0.5)));
  }

  static final List<String> KEYS = List.of("user-1", "", "Z\u00fcrich", "\ud83d\ude80", "order-17", "a", "b", "c", "d", "e");

  void main(String[] args) throws Exception {
    try (var client = PulsarClient.builder().serviceUrl(args[1]).enableTransaction(args[0].equals("transactions")).build()) {
      var prefix = args[2] + "-";
      if (args[0].equals("transactions")) {
        writeTransactions(client, prefix);
        return;
      }
      boolean isWrite = args[0].equals("write");
      for (var testCase : createCases()) {
        if (isWrite) writeCase(client, prefix + testCase.name, testCase);
        else checkCase(client, prefix + testCase.name + "-copy", testCase);
      }
      for (var codec : CompressionType.values()) {
        for (var entryMode : List.of("batch", "single", "chunks")) {
          var topic = prefix + codec + "-" + entryMode;
          if (isWrite) {
            writeEntries(client, topic, codec, entryMode);
          } else if (!describeMessages(client, topic).equals(describeMessages(client, topic + "-copy"))) {
            throw new AssertionError(topic);
          }
        }
      }
      for (var scheme : isWrite ? HashingScheme.values() : new HashingScheme[0]) {
        try (var producer = client.newProducer().topic(prefix + scheme).hashingScheme(scheme).create()) {
          for (var key : KEYS) producer.newMessage().key(key).value(new byte[0]).send();
          for (byte key = -9; key < 0; key++) producer.newMessage().keyBytes(new byte[] {key}).value(new byte[0]).send();
        }
      }
    }
  }

  static <T> void writeCase(PulsarClient client, String topic, Case<T> testCase) throws Exception {
    try (var producer = client.newProducer(testCase.schema).topic(topic).create()) {
      producer.send(testCase.value);
    }
  }

  static <T> void checkCase(PulsarClient client, String topic, Case<T> testCase) throws Exception {
    try (var reader = client.newReader(testCase.schema).topic(topic).startMessageId(MessageId.earliest).create()) {
      var value = reader.readNext(10, TimeUnit.SECONDS).getValue();
      if (!Objects.deepEquals(value, testCase.value) && !value.toString().equals(testCase.value.toString())) {
        throw new AssertionError(topic + ": " + value);
      }
    }
  }

  static void writeEntries(PulsarClient client, String topic, CompressionType codec, String entryMode) throws Exception {
    var builder = client.newProducer().topic(topic).compressionType(codec)
        .enableBatching(entryMode.equals("batch")).batchingMaxPublishDelay(10, TimeUnit.SECONDS);
    try (var producer = (entryMode.equals("chunks") ? builder.enableChunking(true).chunkMaxMessageSize(300) : builder).create()) {
      var payload = new StringBuilder();
      for (int number = 0; number < 3000; number++) payload.append(number);
      producer.newMessage().key("a").eventTime(1234).property("p", "1").property("\u00e9", "")
          .value(payload.toString().getBytes()).sendAsync();
      producer.newMessage().value(new byte[0]).sendAsync();
      producer.newMessage().keyBytes(new byte[] {-1, 0}).value(null).sendAsync();
      producer.flush();
    }
  }

  static List<String> describeMessages(PulsarClient client, String topic) throws Exception {
    var descriptions = new ArrayList<String>();
    try (var reader = client.newReader().topic(topic).startMessageId(MessageId.earliest).create()) {
      for (int count = 0; count < 3; count++) {
        var message = reader.readNext(10, TimeUnit.SECONDS);
        descriptions.add(message.getKey() + message.hasBase64EncodedKey() + message.getEventTime()
            + new TreeMap<>(message.getProperties()) + Arrays.toString(message.getValue()));
        if (!topic.endsWith("-copy")) IO.println("id " + topic + " " + HexFormat.of().formatHex(message.getMessageId().toByteArray()));
      }
    }
    return descriptions;
  }

  /** `commit` has 1, an aborted 2, 3, and then its marker. `abort` has only an aborted message. */
  static void writeTransactions(PulsarClient client, String prefix) throws Exception {
    for (var step : List.of("commit 1 commit", "commit 2 abort", "commit 3 commit", "abort 4 abort")) {
      var fields = step.split(" ");
      try (var producer = client.newProducer().topic(prefix + fields[0]).sendTimeout(0, TimeUnit.SECONDS).create()) {
        var transaction = client.newTransaction().build().get();
        producer.newMessage(transaction).value(fields[1].getBytes()).send();
        (fields[2].equals("commit") ? transaction.commit() : transaction.abort()).get();
      }
    }
  }
}
