package colstream.spark;

import static org.apache.spark.sql.connector.catalog.TableCapability.BATCH_READ;
import static org.apache.spark.sql.connector.catalog.TableCapability.MICRO_BATCH_READ;
import static org.apache.spark.sql.connector.catalog.TableCapability.STREAMING_WRITE;
import static org.apache.spark.sql.connector.catalog.TableCapability.V1_BATCH_WRITE;

import java.util.HashMap;
import java.util.Map;
import java.util.Set;
import org.apache.spark.sql.connector.catalog.SupportsRead;
import org.apache.spark.sql.connector.catalog.SupportsWrite;
import org.apache.spark.sql.connector.catalog.TableCapability;
import org.apache.spark.sql.connector.read.ScanBuilder;
import org.apache.spark.sql.connector.write.LogicalWriteInfo;
import org.apache.spark.sql.connector.write.WriteBuilder;
import org.apache.spark.sql.types.DataTypes;
import org.apache.spark.sql.types.StructType;
import org.apache.spark.sql.util.CaseInsensitiveStringMap;

/**
 * Topics as a table. Creating it does not contact the broker.
 *
 * @param resolvedTable the schemas from which {@code schema} was inferred, or null if the user or a catalog supplied it
 */
@SuppressWarnings("deprecation") // Table.columns(), which replaces schema(), is derived from it.
record TopicTable(TopicProvider provider, Config config, StructType schema, String resolvedTable)
        implements SupportsRead, SupportsWrite {
    @Override
    public String name() {
        return config.broker();
    }

    @Override
    public Set<TableCapability> capabilities() {
        // With BATCH_WRITE, Spark would reject the default mode of DataFrameWriter.save.
        return Set.of(BATCH_READ, MICRO_BATCH_READ, STREAMING_WRITE, V1_BATCH_WRITE);
    }

    @Override
    public ScanBuilder newScanBuilder(CaseInsensitiveStringMap options) {
        Config scanConfig = config.withOptions(options.asCaseSensitiveMap());
        return new TopicScanBuilder(scanConfig, schema, scanConfig.options().isEmpty() ? resolvedTable : null);
    }

    @Override
    public WriteBuilder newWriteBuilder(LogicalWriteInfo info) {
        Config writeConfig = config.withOptions(info.options().asCaseSensitiveMap());
        return new TopicWrite(new TopicWriter.Factory(writeConfig, info.schema(), provider.hasPulsarSparkDefaults()));
    }

    /** Returns true if the last column is {@code __unknown}, although no option asks for it. */
    boolean hasDefaultUnknownColumn() {
        return isInferred() && "__unknown".equals(schema.apply(schema.size() - 1).name())
            && !config.properties().containsKey("unknownFields");
    }

    /** Returns true if the payload is the nullable bytes of a Pulsar topic. */
    boolean hasRawPulsarValue() {
        return isInferred() && "pulsar".equals(config.broker()) && !config.properties().containsKey("tombstones")
            && schema.apply(0).equals(DataTypes.createStructField("value", DataTypes.BinaryType, true));
    }

    /** Returns the table with other {@code columns}. If they lack {@code __unknown}, an unknown field is an error. */
    TopicTable withColumns(StructType columns) {
        Map<String, String> properties = new HashMap<>(config.properties());
        if (columns.size() < schema.size()) {
            properties.put("unknownFields", "fail");
        }
        return new TopicTable(provider, new Config(config.broker(), properties), columns, resolvedTable);
    }

    private boolean isInferred() {
        return resolvedTable != null && !config.properties().containsKey("columns");
    }

    @Override
    public String toString() {
        return name();
    }
}
