import org.apache.kafka.clients.consumer.ConsumerConfig;
import org.apache.kafka.clients.producer.ProducerConfig;
import org.apache.kafka.common.config.ConfigDef;

/** Prints `name=default` for each property of Kafka's Java consumer and producer. Without a default, the value is blank. */
void main() {
  printDefaults(ConsumerConfig.configNames(), ConsumerConfig.configDef());
  printDefaults(ProducerConfig.configNames(), ProducerConfig.configDef());
}

void printDefaults(Set<String> names, ConfigDef definition) {
  for (var name : names) {
    var key = definition.configKeys().get(name);
    var value = key.hasDefault() ? ConfigDef.convertToString(key.defaultValue, key.type) : null;
    IO.println(name + "=" + Objects.requireNonNullElse(value, ""));
  }
}
