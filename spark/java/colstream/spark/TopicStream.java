package colstream.spark;

import com.fasterxml.jackson.databind.JsonNode;
import java.util.HashMap;
import java.util.List;
import java.util.LongSummaryStatistics;
import java.util.Map;
import java.util.Optional;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.connector.read.InputPartition;
import org.apache.spark.sql.connector.read.PartitionReaderFactory;
import org.apache.spark.sql.connector.read.streaming.MicroBatchStream;
import org.apache.spark.sql.connector.read.streaming.Offset;
import org.apache.spark.sql.connector.read.streaming.ReadAllAvailable;
import org.apache.spark.sql.connector.read.streaming.ReadLimit;
import org.apache.spark.sql.connector.read.streaming.ReportsSourceMetrics;
import org.apache.spark.sql.connector.read.streaming.SupportsTriggerAvailableNow;

/** The driver's side of a streaming query. */
final class TopicStream implements MicroBatchStream, SupportsTriggerAvailableNow, ReportsSourceMetrics {
    /** Spark never stores the initial offset, so the library resolves it with the first end offset. */
    private static final Offset INITIAL_OFFSET = new JsonOffset("null");
    /** The files that {@code source_files.rs} defines. */
    private static final List<String> FILE_NAMES = List.of("0", "colstream");

    private final TopicScan scan;
    private final CheckpointDirectory directory;
    private final InputMetrics inputMetrics;
    /** It is opened on first use, since Spark stops a stream only once the whole query has been planned. */
    private Long handle;
    private Offset availableOffset;

    /** Spark compares offsets by their text. */
    private static final class JsonOffset extends Offset {
        private final String json;

        JsonOffset(String json) {
            this.json = json;
        }

        @Override
        public String json() {
            return json;
        }
    }

    TopicStream(TopicScan scan, CheckpointDirectory directory) {
        this.scan = scan;
        this.directory = directory;
        boolean isPulsar = "pulsar".equals(scan.config().broker());
        inputMetrics = isPulsar ? new InputMetrics(SparkSession.active().sparkContext()) : null;
    }

    @Override
    public Offset initialOffset() {
        return INITIAL_OFFSET;
    }

    @Override
    public Offset deserializeOffset(String json) {
        return new JsonOffset(json);
    }

    /** Spark either passes this back or replaces it with {@link ReadAllAvailable}. The actual limits are in the options. */
    @Override
    public ReadLimit getDefaultReadLimit() {
        boolean hasLimit = Native.request("hasRateLimit", "handle", getHandle()).booleanValue();
        return hasLimit ? ReadLimit.maxRows(1) : ReadLimit.allAvailable();
    }

    @Override
    public void prepareForTriggerAvailableNow() {
        Native.request("setAvailableNow", "handle", getHandle());
    }

    @Override
    public Offset latestOffset() {
        throw new UnsupportedOperationException("Spark passes a start offset to a source with admission control");
    }

    @Override
    public Offset latestOffset(Offset start, ReadLimit limit) {
        JsonNode plan = Native.request("planEndOffset", "handle", getHandle(), "start", toJson(start),
            "isLimited", !(limit instanceof ReadAllAvailable));
        plan.get("files").properties().forEach(file -> directory.write(file.getKey(), file.getValue().textValue()));
        availableOffset = plan.get("available").isNull() ? null : new JsonOffset(plan.get("available").textValue());
        return plan.get("end").isNull() ? start : new JsonOffset(plan.get("end").textValue());
    }

    @Override
    public Offset reportLatestOffset() {
        return availableOffset;
    }

    @Override
    public InputPartition[] planInputPartitions(Offset start, Offset end) {
        return TopicReader.Task.fromJson(
            Native.request("planMicroBatch", "handle", getHandle(), "start", toJson(start), "end", end.json()));
    }

    @Override
    public PartitionReaderFactory createReaderFactory() {
        return new TopicReader.Factory(scan.config(), scan.table(), scan.readSchema(), inputMetrics);
    }

    @Override
    public Map<String, String> metrics(Optional<Offset> consumed) {
        Map<String, String> metrics = new HashMap<>();
        LongSummaryStatistics lag = new LongSummaryStatistics();
        if (consumed.isPresent()) {
            Native.request("measureLag", "handle", getHandle(), "consumed", consumed.get().json())
                .forEach(count -> lag.accept(count.longValue()));
        }
        if (lag.getCount() > 0) {
            metrics.put("minOffsetsBehindLatest", Long.toString(lag.getMin()));
            metrics.put("maxOffsetsBehindLatest", Long.toString(lag.getMax()));
            metrics.put("avgOffsetsBehindLatest", Double.toString(lag.getAverage()));
        }
        if (inputMetrics != null) {
            inputMetrics.drainTo(metrics);
        }
        return metrics;
    }

    @Override
    public void commit(Offset end) {
        Native.request("commit", "handle", getHandle(), "end", end.json());
    }

    @Override
    public synchronized void stop() {
        if (handle != null) {
            Native.request("close", "handle", handle);
        }
    }

    @Override
    public String toString() {
        return "colstream " + scan.config();
    }

    private synchronized long getHandle() {
        if (handle == null) {
            Map<String, String> files = new HashMap<>();
            FILE_NAMES.forEach(name -> files.computeIfAbsent(name, directory::read));
            handle = Native.request("openQuery", "config", scan.config(), "table", scan.table(), "files", files).longValue();
        }
        return handle;
    }

    private static String toJson(Offset start) {
        return INITIAL_OFFSET.equals(start) ? null : start.json();
    }
}
