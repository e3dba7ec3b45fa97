package colstream.spark;

import org.apache.spark.sql.connector.read.Batch;
import org.apache.spark.sql.connector.read.InputPartition;
import org.apache.spark.sql.connector.read.PartitionReaderFactory;
import org.apache.spark.sql.connector.read.Scan;
import org.apache.spark.sql.connector.read.streaming.MicroBatchStream;
import org.apache.spark.sql.types.StructType;

/**
 * A planned read. Spark reuses the shuffle of equal scans within a query.
 *
 * @param table the schemas and the pushed operations, as the library serializes them
 */
record TopicScan(Config config, String table, StructType readSchema, String description) implements Scan, Batch {
    @Override
    public ColumnarSupportMode columnarSupportMode() {
        return ColumnarSupportMode.SUPPORTED;
    }

    @Override
    public Batch toBatch() {
        return this;
    }

    @Override
    public MicroBatchStream toMicroBatchStream(String checkpointLocation) {
        return new TopicStream(this, new CheckpointDirectory(checkpointLocation));
    }

    @Override
    public InputPartition[] planInputPartitions() {
        return TopicReader.Task.fromJson(Native.request("planTasks", "config", config, "table", table));
    }

    @Override
    public PartitionReaderFactory createReaderFactory() {
        return new TopicReader.Factory(config, table, readSchema, null);
    }

    @Override
    public String toString() {
        return description;
    }
}
