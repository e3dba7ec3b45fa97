import com.fasterxml.jackson.databind.ObjectMapper;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.header.Header;
import org.apache.kafka.common.header.internals.RecordHeader;
import org.apache.kafka.common.quota.ClientQuotaAlteration;
import org.apache.kafka.common.quota.ClientQuotaEntity;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/** A header. In JSON, byte arrays are base64. */
record Entry(String key, byte[] value) {}

/** A record. `offset` and `timestampType` are set only in responses. */
record Message(Integer partition, Long offset, Long timestamp, Integer timestampType, byte[] key, byte[] value, List<Entry> headers) {}

/** `producer` is the name under which `open` stores a producer. `send` sends all `messages`, `repeatCount` times. */
record Request(String action, Map<String, Object> config, String producer, String topic,
    List<Message> messages, int repeatCount, Map<String, Double> quotas) {}

final Map<String, KafkaProducer<byte[], byte[]>> producers = new HashMap<>();

/** Runs Kafka's Java clients. Each line of input is a JSON `Request`, and gets a line with its `result` or its `error`. */
void main() throws Exception {
  var mapper = new ObjectMapper();
  for (String line; (line = IO.readln()) != null; ) {
    Object response;
    try {
      response = Collections.singletonMap("result", handleRequest(mapper.readValue(line, Request.class)));
    } catch (Exception error) {
      response = Map.of("error", error + "; cause: " + error.getCause());
    }
    IO.println(mapper.writeValueAsString(response));
  }
}

Object handleRequest(Request request) throws Exception {
  var producer = producers.get(request.producer);
  switch (request.action) {
    case "open" ->
        producers.put(request.producer, new KafkaProducer<>(request.config, new ByteArraySerializer(), new ByteArraySerializer()));
    case "close" -> producers.remove(request.producer).close(Duration.ZERO);
    case "init_transactions" -> producer.initTransactions();
    case "begin_transaction" -> producer.beginTransaction();
    case "commit_transaction" -> producer.commitTransaction();
    case "abort_transaction" -> producer.abortTransaction();
    case "send" -> sendMessages(producer, request);
    case "set_quotas" -> setQuotas(request);
    case "receive" -> {
      return receiveMessages(request);
    }
    default -> throw new IllegalArgumentException("unknown action " + request.action);
  }
  return null;
}

void sendMessages(KafkaProducer<byte[], byte[]> producer, Request request) throws Exception {
  var results = new ArrayList<Future<RecordMetadata>>();
  for (int iteration = 0; iteration < request.repeatCount; iteration++) {
    for (var message : request.messages) {
      var headers = message.headers.stream().<Header>map(entry -> new RecordHeader(entry.key, entry.value)).toList();
      results.add(producer.send(
          new ProducerRecord<>(request.topic, message.partition, message.timestamp, message.key, message.value, headers)));
    }
  }
  producer.flush();
  for (var result : results) {
    result.get();
  }
}

List<Message> receiveMessages(Request request) throws TimeoutException {
  try (var consumer = new KafkaConsumer<>(request.config, new ByteArrayDeserializer(), new ByteArrayDeserializer())) {
    var partitions = consumer.partitionsFor(request.topic).stream()
        .map(info -> new TopicPartition(request.topic, info.partition())).toList();
    consumer.assign(partitions);
    consumer.seekToBeginning(partitions);
    var endOffsets = consumer.endOffsets(partitions);
    var messages = new ArrayList<Message>();
    var deadline = Instant.now().plusSeconds(60);
    while (partitions.stream().anyMatch(partition -> consumer.position(partition) < endOffsets.get(partition))) {
      if (Instant.now().isAfter(deadline)) {
        throw new TimeoutException("the consumer did not reach " + endOffsets + " in 60 s");
      }
      for (var record : consumer.poll(Duration.ofMillis(20))) {
        var headers = Stream.of(record.headers().toArray()).map(header -> new Entry(header.key(), header.value())).toList();
        messages.add(new Message(record.partition(), record.offset(), record.timestamp(), record.timestampType().id,
            record.key(), record.value(), headers));
      }
    }
    return messages;
  }
}

/** Sets the quotas of the `client.id` in the request's `config`. */
void setQuotas(Request request) throws Exception {
  var entity = new ClientQuotaEntity(Map.of(ClientQuotaEntity.CLIENT_ID, (String) request.config.get("client.id")));
  var changes = request.quotas.entrySet().stream().map(quota -> new ClientQuotaAlteration.Op(quota.getKey(), quota.getValue())).toList();
  try (var admin = Admin.create(request.config)) {
    admin.alterClientQuotas(List.of(new ClientQuotaAlteration(entity, changes))).all().get();
  }
}
