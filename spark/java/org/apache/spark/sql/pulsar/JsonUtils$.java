package org.apache.spark.sql.pulsar;

import org.apache.pulsar.client.api.MessageId;
import scala.collection.immutable.Map;

/** The Scala object that a job calls if it was compiled against pulsar-spark. See {@link JsonUtils}. */
public final class JsonUtils$ {
    public static final JsonUtils$ MODULE$ = new JsonUtils$();

    private JsonUtils$() {
    }

    public String topicOffsets(Map<String, ?> ids) {
        return JsonUtils.topicOffsets(ids);
    }

    public Map<String, MessageId> topicOffsets(String json) {
        return JsonUtils.topicOffsets(json);
    }

    public String topicTimes(Map<String, ?> times) {
        return JsonUtils.topicTimes(times);
    }

    public Map<String, Long> topicTimes(String json) {
        return JsonUtils.topicTimes(json);
    }
}
