package colstream.spark;

import java.util.ArrayList;
import java.util.List;
import java.util.Map;

/** Operations on the checkpoint of a stopped query. */
public final class Checkpoints {
    private Checkpoints() {
    }

    /**
     * Deletes the Pulsar subscriptions of a query, and returns their names.
     *
     * @param url a {@code pulsar://} or {@code pulsar+ssl://} URL
     * @param checkpointLocation that of the query, on any file system of the active Spark session
     * @param options the connection's options, such as {@code pulsar.client.authParams}
     */
    public static List<String> release(String url, String checkpointLocation, Map<String, String> options) {
        // A query that stopped between its last two offsets may have the subscription of either.
        List<String> offsets = new CheckpointDirectory(checkpointLocation + "/offsets").readLastBatches(2);
        if (offsets.isEmpty()) {
            throw new IllegalArgumentException("checkpoint " + checkpointLocation + ": no query has stored an offset in it");
        }
        List<String> names = new ArrayList<>();
        Native.request("release", "url", url, "offsets", offsets, "options", options)
            .forEach(name -> names.add(name.textValue()));
        return names;
    }
}
