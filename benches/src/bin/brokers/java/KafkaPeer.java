import org.apache.kafka.clients.admin.*;
import org.apache.kafka.clients.consumer.*;
import org.apache.kafka.clients.producer.*;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.errors.UnknownTopicOrPartitionException;
import org.apache.kafka.common.serialization.*;

static final Duration TIMEOUT = Duration.ofMinutes(1);
Admin admin;

/**
 * Serves `read`, `write`, `copy` and topic management with Kafka's Java client. The argument is the bootstrap servers.
 * Creating a client, its first connection and closing it are not timed.
 */
void main(String[] args) {
  admin = Admin.create(Map.of("bootstrap.servers", args[0]));
  Harness.serve((action, arguments) -> {
    var topic = arguments.get("topic");
    return switch (action) {
      case "read" -> read(topic, arguments);
      case "write" -> write(topic, arguments);
      case "copy" -> copy(topic, arguments);
      case "recreate" -> Harness.measure(() -> recreateTopic(topic, Integer.parseInt(arguments.get("partitions"))));
      case "delete" -> Harness.measure(() -> deleteTopic(topic));
      case "count" -> Harness.measure(() -> Math.max(countMessages(topic), 0));
      default -> throw new IllegalArgumentException("unknown action " + action);
    };
  });
}

Map<String, Object> getProperties(Map<String, String> arguments) {
  return new HashMap<>(Harness.selectByPrefix(arguments, "kafka."));
}

/** Keys and values are views of the fetch buffer, which is faster than copying them to arrays. */
Harness.Measurement read(String topic, Map<String, String> arguments) throws Exception {
  long expectedCount = Long.parseLong(arguments.get("count"));
  try (var consumer = new KafkaConsumer<>(getProperties(arguments), new ByteBufferDeserializer(), new ByteBufferDeserializer())) {
    assignFromStart(consumer, topic);
    return Harness.measure(() -> {
      long count = 0;
      while (count < expectedCount) count += poll(consumer).count();
      return count;
    });
  }
}

/** No callback checks the records, so the caller must count the topic's messages. */
Harness.Measurement write(String topic, Map<String, String> arguments) throws Exception {
  long count = Long.parseLong(arguments.get("count"));
  var records = createRecords(topic, arguments);
  try (var producer = new KafkaProducer<>(getProperties(arguments), new ByteArraySerializer(), new ByteArraySerializer())) {
    producer.partitionsFor(topic);
    return Harness.measure(() -> {
      for (long remaining = count; remaining > 0; remaining -= records.size()) {
        sendAll(producer, records.subList(0, (int) Math.min(remaining, records.size())));
      }
      producer.flush();
      return count;
    });
  }
}

/** A consume-transform-produce loop that commits its records and its offsets in one transaction every 250 ms. */
Harness.Measurement copy(String topic, Map<String, String> arguments) throws Exception {
  long expectedCount = Long.parseLong(arguments.get("count"));
  var target = arguments.get("target");
  var id = "colstream-race-" + UUID.randomUUID();
  var properties = getProperties(arguments);
  properties.putAll(Map.of("group.id", id, "transactional.id", id, "enable.auto.commit", "false"));
  try (var consumer = new KafkaConsumer<>(properties, new ByteArrayDeserializer(), new ByteArrayDeserializer());
      var producer = new KafkaProducer<>(properties, new ByteArraySerializer(), new ByteArraySerializer())) {
    assignFromStart(consumer, topic);
    producer.initTransactions();
    producer.partitionsFor(target);
    return Harness.measure(() -> {
      long count = 0;
      while (count < expectedCount) {
        producer.beginTransaction();
        var offsets = new HashMap<TopicPartition, OffsetAndMetadata>();
        for (long deadline = System.nanoTime() + 250_000_000; count < expectedCount && System.nanoTime() < deadline; ) {
          var records = poll(consumer);
          for (var record : records) {
            producer.send(new ProducerRecord<>(target, null, record.timestamp(), record.key(), record.value(), record.headers()));
          }
          offsets.putAll(records.nextOffsets());
          count += records.count();
        }
        producer.sendOffsetsToTransaction(offsets, consumer.groupMetadata());
        producer.commitTransaction();
      }
      return count;
    });
  }
}

void assignFromStart(KafkaConsumer<?, ?> consumer, String topic) {
  var partitions = consumer.partitionsFor(topic).stream().map(info -> new TopicPartition(topic, info.partition())).toList();
  consumer.assign(partitions);
  consumer.beginningOffsets(partitions).forEach(consumer::seek);
}

<T> ConsumerRecords<T, T> poll(KafkaConsumer<T, T> consumer) throws TimeoutException {
  var records = consumer.poll(TIMEOUT);
  if (records.isEmpty()) throw new TimeoutException("poll timed out after " + TIMEOUT);
  return records;
}

void sendAll(Producer<byte[], byte[]> producer, List<ProducerRecord<byte[], byte[]>> records) {
  for (var record : records) producer.send(record);
}

List<ProducerRecord<byte[], byte[]>> createRecords(String topic, Map<String, String> arguments) throws IOException {
  var values = Harness.readMessages(arguments.get("values"));
  var keys = arguments.containsKey("keys") ? Harness.readMessages(arguments.get("keys")) : new byte[values.length][];
  var records = IntStream.range(0, values.length).mapToObj(index -> new ProducerRecord<>(topic, keys[index], values[index])).toList();
  for (var header : Harness.selectByPrefix(arguments, "header.").entrySet()) {
    var headerValues = Harness.readMessages(header.getValue());
    for (int index = 0; index < values.length; index++) records.get(index).headers().add(header.getKey(), headerValues[index]);
  }
  return records;
}

/** Returns once every partition of the empty topic has a leader. */
long recreateTopic(String topic, int partitionCount) throws Exception {
  deleteTopic(topic);
  admin.createTopics(List.of(new NewTopic(topic, partitionCount, (short) 1).configs(Map.of("retention.ms", "-1")))).all().get();
  waitForMessageCount(topic, 0);
  return 0;
}

long deleteTopic(String topic) throws Exception {
  if (countMessages(topic) >= 0) admin.deleteTopics(List.of(topic)).all().get();
  waitForMessageCount(topic, -1);
  return 0;
}

void waitForMessageCount(String topic, long expectedCount) throws Exception {
  var deadline = Instant.now().plus(TIMEOUT);
  while (countMessages(topic) != expectedCount) {
    if (Instant.now().isAfter(deadline)) throw new TimeoutException("topic " + topic + " was not created or deleted in " + TIMEOUT);
    Thread.sleep(10);
  }
}

/** Returns the sum of the end offsets, or -1 if the topic does not exist. */
long countMessages(String topic) throws Exception {
  try {
    var partitions = admin.describeTopics(List.of(topic)).allTopicNames().get().get(topic).partitions();
    var requests = partitions.stream()
        .collect(Collectors.toMap(info -> new TopicPartition(topic, info.partition()), _ -> OffsetSpec.latest()));
    return admin.listOffsets(requests).all().get().values().stream().mapToLong(info -> info.offset()).sum();
  } catch (ExecutionException error) {
    if (error.getCause() instanceof UnknownTopicOrPartitionException) return -1;
    throw error;
  }
}
