package org.apache.spark.sql.pulsar;

import com.fasterxml.jackson.core.type.TypeReference;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.LinkedHashMap;
import java.util.stream.IntStream;
import org.apache.pulsar.client.api.MessageId;
import scala.collection.immutable.Map;
import scala.collection.immutable.Map$;
import scala.jdk.javaapi.CollectionConverters;

/** Formats and parses the JSON of Pulsar's options. It has the name and the methods of pulsar-spark's class. */
public final class JsonUtils {
    private static final ObjectMapper MAPPER = new ObjectMapper();

    private JsonUtils() {
    }

    /** Returns {@code startingOffsets} or {@code endingOffsets}. An id is a {@code MessageId}, or a row's {@code __messageId}. */
    public static String topicOffsets(Map<String, ?> ids) {
        var numbers = new LinkedHashMap<String, int[]>();
        CollectionConverters.asJava(ids).forEach((topic, id) -> {
            byte[] bytes = id instanceof byte[] serialized ? serialized : ((MessageId) id).toByteArray();
            numbers.put(topic, IntStream.range(0, bytes.length).map(index -> bytes[index]).toArray());
        });
        return format(numbers);
    }

    /** Parses the result of {@link #topicOffsets(Map)}. */
    public static Map<String, MessageId> topicOffsets(String json) {
        var ids = new LinkedHashMap<String, MessageId>();
        try {
            for (var entry : parse(json, new TypeReference<LinkedHashMap<String, byte[]>>() { }).entrySet()) {
                ids.put(entry.getKey(), MessageId.fromByteArray(entry.getValue()));
            }
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
        return Map$.MODULE$.from(CollectionConverters.asScala(ids));
    }

    /** Returns {@code startingTime} or {@code endingTime}, from milliseconds since 1970. */
    public static String topicTimes(Map<String, ?> times) {
        return format(CollectionConverters.asJava(times));
    }

    /** Parses the result of {@link #topicTimes(Map)}. */
    public static Map<String, Long> topicTimes(String json) {
        return Map$.MODULE$.from(CollectionConverters.asScala(parse(json, new TypeReference<LinkedHashMap<String, Long>>() { })));
    }

    /** Returns a JSON array. */
    public static String topics(String[] names) {
        return format(names);
    }

    /** Parses a JSON array. */
    public static String[] topics(String json) {
        return parse(json, new TypeReference<>() { });
    }

    private static String format(Object value) {
        return MAPPER.valueToTree(value).toString();
    }

    private static <T> T parse(String json, TypeReference<T> type) {
        try {
            return MAPPER.readValue(json, type);
        } catch (IOException error) {
            throw new IllegalArgumentException(error);
        }
    }
}
