package colstream.spark;

import org.apache.spark.sql.connector.write.PhysicalWriteInfo;
import org.apache.spark.sql.connector.write.SupportsTruncate;
import org.apache.spark.sql.connector.write.V1Write;
import org.apache.spark.sql.connector.write.Write;
import org.apache.spark.sql.connector.write.WriteBuilder;
import org.apache.spark.sql.connector.write.WriterCommitMessage;
import org.apache.spark.sql.connector.write.streaming.StreamingDataWriterFactory;
import org.apache.spark.sql.connector.write.streaming.StreamingWrite;
import org.apache.spark.sql.internal.connector.SupportsStreamingUpdateAsAppend;
import org.apache.spark.sql.sources.InsertableRelation;

/** The driver's side of a write. Each task flushes its own rows, so there is nothing to commit or to undo. */
record TopicWrite(TopicWriter.Factory factory)
        implements SupportsTruncate, SupportsStreamingUpdateAsAppend, V1Write, StreamingWrite {
    /** The output mode {@code complete} appends, as with the JVM connectors. Spark rejects a batch overwrite earlier. */
    @Override
    public WriteBuilder truncate() {
        return this;
    }

    @Override
    public Write build() {
        return this;
    }

    @Override
    public InsertableRelation toInsertableRelation() {
        return (rows, isOverwrite) -> factory.writeAll(rows);
    }

    @Override
    public StreamingWrite toStreaming() {
        return this;
    }

    @Override
    public StreamingDataWriterFactory createStreamingWriterFactory(PhysicalWriteInfo info) {
        return factory;
    }

    @Override
    public boolean useCommitCoordinator() {
        return false;
    }

    @Override
    public void commit(long epochId, WriterCommitMessage[] messages) {
    }

    @Override
    public void abort(long epochId, WriterCommitMessage[] messages) {
    }

    @Override
    public String description() {
        return toString();
    }

    @Override
    public String toString() {
        return "colstream " + factory.config();
    }
}
