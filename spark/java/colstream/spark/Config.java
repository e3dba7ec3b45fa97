package colstream.spark;

import java.io.Serializable;
import java.util.Map;
import java.util.TreeMap;

/**
 * The options of a table, and those of one query that override them.
 *
 * @param broker {@code kafka} or {@code pulsar}
 */
record Config(String broker, Map<String, String> properties, Map<String, String> options) implements Serializable {
    Config(String broker, Map<String, String> properties) {
        this(broker, copyOptions(properties), Map.of());
    }

    /** Spark passes the options of a DataFrame twice: as the table's, and as the query's. */
    Config withOptions(Map<String, String> queryOptions) {
        Map<String, String> overrides = copyOptions(queryOptions);
        overrides.entrySet().removeIf(option -> option.getValue().equals(properties.get(option.getKey())));
        return new Config(broker, properties, overrides);
    }

    /** The options may contain secrets. */
    @Override
    public String toString() {
        return broker;
    }

    private static Map<String, String> copyOptions(Map<String, String> options) {
        Map<String, String> copy = new TreeMap<>(String.CASE_INSENSITIVE_ORDER);
        copy.putAll(options);
        copy.values().removeIf(value -> value == null);
        return copy;
    }
}
