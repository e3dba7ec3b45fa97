import org.apache.pulsar.client.api.*;
import org.apache.pulsar.common.schema.SchemaInfo;
import org.apache.pulsar.common.schema.SchemaType;

/** Serves `read` and `write` with Pulsar's Java client. The argument is the service URL. */
void main(String[] args) throws Exception {
  var client = PulsarClient.builder().serviceUrl(args[0]).build();
  Harness.serve((action, arguments) -> {
    var topic = arguments.get("topic");
    int count = Integer.parseInt(arguments.get("count"));
    if (action.equals("read")) return Harness.measure(() -> read(client, topic, count));
    var values = Harness.readMessages(arguments.get("values"));
    var definition = Files.readAllBytes(Path.of(arguments.get("schema")));
    return Harness.measure(() -> write(client, topic, count, definition, values));
  });
}

long read(PulsarClient client, String topic, int count) throws Exception {
  var builder = client.newReader().topic(topic).startMessageId(MessageId.earliest).receiverQueueSize(50_000).poolMessages(true);
  try (var reader = builder.create()) {
    for (int index = 0; index < count; index++) reader.readNext().release();
  }
  return count;
}

/** The schema is registered, and the bytes are not checked against it. */
long write(PulsarClient client, String topic, int count, byte[] definition, byte[][] values) throws Exception {
  var info = SchemaInfo.builder().name("").type(SchemaType.AVRO).schema(definition).properties(Map.of()).build();
  var schema = new Schema<byte[]>() {
    public byte[] encode(byte[] ready) { return ready; }
    public SchemaInfo getSchemaInfo() { return info; }
    public Schema<byte[]> clone() { return this; }
  };
  var builder = client.newProducer(schema).topic(topic).blockIfQueueFull(true).maxPendingMessages(50_000).sendTimeout(0, TimeUnit.SECONDS);
  try (var producer = builder.batchingMaxMessages(10_000).batchingMaxPublishDelay(100, TimeUnit.MILLISECONDS).create()) {
    CompletableFuture<?> last = null;
    for (int index = 0; index < count; index++) last = producer.sendAsync(values[index % values.length]);
    producer.flush();
    last.get();
  }
  return count;
}
