package colstream.spark;

import java.io.Serializable;
import java.util.Map;
import org.apache.spark.SparkContext;
import org.apache.spark.util.LongAccumulator;

/** The source metrics of pulsar-spark, which tasks send to the driver. */
record InputMetrics(LongAccumulator rowCount, LongAccumulator byteCount) implements Serializable {
    InputMetrics(SparkContext context) {
        this(context.longAccumulator(), context.longAccumulator());
    }

    void add(long rows, long bytes) {
        rowCount.add(rows);
        byteCount.add(bytes);
    }

    /** Moves the counts since the last call into {@code metrics}. */
    void drainTo(Map<String, String> metrics) {
        metrics.put("numInputRows", rowCount.value().toString());
        metrics.put("numInputBytes", byteCount.value().toString());
        rowCount.reset();
        byteCount.reset();
    }
}
