package colstream.spark;

import java.util.Arrays;
import java.util.Iterator;
import org.apache.spark.sql.Dataset;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.catalyst.InternalRow;
import org.apache.spark.sql.catalyst.expressions.UnsafeProjection;
import org.apache.spark.sql.catalyst.expressions.UnsafeRow;
import org.apache.spark.sql.connector.write.DataWriter;
import org.apache.spark.sql.connector.write.WriterCommitMessage;
import org.apache.spark.sql.connector.write.streaming.StreamingDataWriterFactory;
import org.apache.spark.sql.types.StructType;
import org.apache.spark.unsafe.Platform;

/** Collects the bytes of a task's rows, which the library transposes into columns and sends. */
final class TopicWriter implements DataWriter<InternalRow> {
    private static final int INITIAL_BUFFER_BYTES = 16 << 10;
    /** The library makes a pass over the rows for each column, so they should fit in the processor's cache. */
    private static final int BATCH_BYTES = 1 << 20;

    private final Factory factory;
    private byte[] buffer = new byte[INITIAL_BUFFER_BYTES];
    private int size;
    private UnsafeProjection projection;
    /** It is opened with the first batch, so a task without rows does not connect. */
    private Long handle;

    record Factory(Config config, StructType schema, boolean hasPulsarSparkDefaults) implements StreamingDataWriterFactory {
        @Override
        public DataWriter<InternalRow> createWriter(int partitionId, long taskId, long epochId) {
            return new TopicWriter(this);
        }

        /** Runs a batch write. */
        void writeAll(Dataset<Row> rows) {
            validate();
            rows.queryExecution().toRdd().toJavaRDD().foreachPartition(this::writePartition);
        }

        /** Rejects invalid options and columns on the driver, before the query runs. */
        private void validate() {
            try {
                Native.request("close", "handle", open());
            } catch (ColstreamException error) {
                throw "Schema".equals(error.getKind()) ? new InvalidWriteException(error.getMessage()).raise() : error;
            }
        }

        private void writePartition(Iterator<InternalRow> rows) {
            try (TopicWriter writer = new TopicWriter(this)) {
                while (rows.hasNext()) {
                    writer.write(rows.next());
                }
                writer.commit();
            }
        }

        private long open() {
            return Native.request("openWriter", "config", config, "schema", schema.json(),
                "hasPulsarSparkDefaults", hasPulsarSparkDefaults).longValue();
        }
    }

    private TopicWriter(Factory factory) {
        this.factory = factory;
    }

    @Override
    public void write(InternalRow row) {
        UnsafeRow unsafeRow = row instanceof UnsafeRow unsafe ? unsafe : project(row);
        int rowSize = unsafeRow.getSizeInBytes();
        // One size precedes the row, and another may have to end the batch.
        int requiredBytes = Math.addExact(rowSize, 2 * Long.BYTES);
        if (requiredBytes > buffer.length - size) {
            reserve(requiredBytes);
        }
        long offset = (long) Platform.BYTE_ARRAY_OFFSET + size;
        Platform.putLong(buffer, offset, rowSize);
        unsafeRow.writeToMemory(buffer, offset + Long.BYTES);
        size += Long.BYTES + rowSize;
    }

    @Override
    public WriterCommitMessage commit() {
        sendRows();
        if (handle != null) {
            Native.request("flush", "handle", handle);
        }
        return null;
    }

    @Override
    public void abort() {
    }

    @Override
    public void close() {
        if (handle != null) {
            Native.request("close", "handle", handle);
        }
    }

    private UnsafeRow project(InternalRow row) {
        if (projection == null) {
            projection = UnsafeProjection.create(factory.schema());
        }
        return projection.apply(row);
    }

    private void reserve(int requiredBytes) {
        if (requiredBytes > BATCH_BYTES - size) {
            sendRows();
        }
        // The library copies the whole buffer, so it shrinks again after a large row.
        int capacity = Math.max(size + requiredBytes, (int) Math.min(2L * buffer.length, BATCH_BYTES));
        if (capacity != buffer.length) {
            buffer = Arrays.copyOf(buffer, capacity);
        }
    }

    private void sendRows() {
        if (size == 0) {
            return;
        }
        if (handle == null) {
            handle = factory.open();
        }
        Platform.putLong(buffer, (long) Platform.BYTE_ARRAY_OFFSET + size, 0);
        size = 0;
        Native.writeRows(handle, buffer);
    }
}
