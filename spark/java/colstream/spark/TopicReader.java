package colstream.spark;

import com.fasterxml.jackson.databind.JsonNode;
import java.util.Arrays;
import org.apache.spark.sql.catalyst.InternalRow;
import org.apache.spark.sql.connector.read.InputPartition;
import org.apache.spark.sql.connector.read.PartitionReader;
import org.apache.spark.sql.connector.read.PartitionReaderFactory;
import org.apache.spark.sql.types.StructType;
import org.apache.spark.sql.vectorized.ColumnVector;
import org.apache.spark.sql.vectorized.ColumnarBatch;

/** Reads the batches of one task. Spark closes it when the task ends, however it ends. */
final class TopicReader implements PartitionReader<ColumnarBatch> {
    private final ArrowVector rows;
    private final ColumnarBatch batch;
    private final InputMetrics metrics;
    private final long handle;
    private long rowCount;

    /** The library's description of a task. */
    record Task(String json) implements InputPartition {
        static InputPartition[] fromJson(JsonNode tasks) {
            InputPartition[] partitions = new InputPartition[tasks.size()];
            Arrays.setAll(partitions, index -> new Task(tasks.get(index).textValue()));
            return partitions;
        }
    }

    /** The {@code metrics} are null unless a stream reports them. */
    record Factory(Config config, String table, StructType schema, InputMetrics metrics) implements PartitionReaderFactory {
        @Override
        public boolean supportColumnarReads(InputPartition partition) {
            return true;
        }

        @Override
        public PartitionReader<ColumnarBatch> createColumnarReader(InputPartition partition) {
            return new TopicReader(this, (Task) partition);
        }

        @Override
        public PartitionReader<InternalRow> createReader(InputPartition partition) {
            throw new UnsupportedOperationException("the scan is columnar");
        }
    }

    private TopicReader(Factory factory, Task task) {
        rows = new ArrowVector(factory.schema());
        ColumnVector[] columns = new ColumnVector[factory.schema().size()];
        Arrays.setAll(columns, rows::getChild);
        batch = new ColumnarBatch(columns);
        metrics = factory.metrics();
        handle = Native.request("openReader", "config", factory.config(), "table", factory.table(), "task", task.json())
            .longValue();
    }

    @Override
    public boolean next() {
        long array = Native.readBatch(handle);
        if (array == 0) {
            if (metrics != null) {
                metrics.add(rowCount, Native.request("getByteCount", "handle", handle).longValue());
            }
            return false;
        }
        batch.setNumRows(rows.bind(array, 0));
        rowCount += batch.numRows();
        return true;
    }

    @Override
    public ColumnarBatch get() {
        return batch;
    }

    @Override
    public void close() {
        Native.request("close", "handle", handle);
    }
}
