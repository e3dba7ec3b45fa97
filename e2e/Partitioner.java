import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringSerializer;

/** Sends each key with Kafka's Java producer, and prints its partition. Arguments: servers, topic, keys. */
void main(String[] args) throws Exception {
  var serializer = new StringSerializer();
  try (var producer = new KafkaProducer<>(Map.<String, Object>of("bootstrap.servers", args[0]), serializer, serializer)) {
    for (int index = 2; index < args.length; index++) {
      IO.println(producer.send(new ProducerRecord<>(args[1], args[index], "")).get().partition());
    }
  }
}
