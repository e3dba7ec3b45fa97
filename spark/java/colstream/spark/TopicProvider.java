package colstream.spark;

import com.fasterxml.jackson.databind.JsonNode;
import java.util.Map;
import org.apache.spark.sql.Dataset;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.SQLContext;
import org.apache.spark.sql.SaveMode;
import org.apache.spark.sql.connector.catalog.Table;
import org.apache.spark.sql.connector.catalog.TableProvider;
import org.apache.spark.sql.connector.expressions.Transform;
import org.apache.spark.sql.sources.BaseRelation;
import org.apache.spark.sql.sources.CreatableRelationProvider;
import org.apache.spark.sql.sources.DataSourceRegister;
import org.apache.spark.sql.types.DataType;
import org.apache.spark.sql.types.StructType;
import org.apache.spark.sql.util.CaseInsensitiveStringMap;
import scala.jdk.javaapi.CollectionConverters;

/** The entry point of a format. Spark creates one for each DataFrame and each use of a catalog table. */
public abstract class TopicProvider implements TableProvider, DataSourceRegister, CreatableRelationProvider {
    private final String formatName;
    private final String broker;
    /** The schemas that {@link #inferSchema} resolved, which the DataFrame keeps. */
    private String resolvedTable;

    TopicProvider(String formatName, String broker) {
        this.formatName = formatName;
        this.broker = broker;
    }

    /** Returns true if a write routes keys and derives schemas as pulsar-spark does. */
    boolean hasPulsarSparkDefaults() {
        return false;
    }

    @Override
    public final String shortName() {
        return formatName;
    }

    /** Spark then asks for no schema before a write, whose topic need not exist. */
    @Override
    public final boolean supportsExternalMetadata() {
        return true;
    }

    @Override
    public final StructType inferSchema(CaseInsensitiveStringMap options) {
        JsonNode resolved = Native.request("resolveTable", "config", new Config(broker, options.asCaseSensitiveMap()));
        resolvedTable = resolved.get("table").textValue();
        return (StructType) DataType.fromJson(resolved.get("schema").textValue());
    }

    @Override
    public final Table getTable(StructType schema, Transform[] partitioning, Map<String, String> properties) {
        if (partitioning.length > 0) {
            throw new IllegalArgumentException("a topic is partitioned by key, not by columns; remove the partitioning");
        }
        return new TopicTable(this, new Config(broker, properties), schema, resolvedTable);
    }

    /** The library rejects a type with its column's name. */
    @Override
    public final boolean supportsDataType(DataType type) {
        return true;
    }

    /** Runs {@code DataFrameWriter.save}, whose default mode Spark permits only through this older interface. */
    @Override
    public final BaseRelation createRelation(
            SQLContext context, SaveMode mode, scala.collection.immutable.Map<String, String> options, Dataset<Row> rows) {
        if (mode == SaveMode.Overwrite || mode == SaveMode.Ignore) {
            throw new InvalidWriteException(
                "save mode " + mode + " is not allowed, since a topic cannot be overwritten; use mode(\"append\")").raise();
        }
        Config config = new Config(broker, CollectionConverters.asJava(options));
        new TopicWriter.Factory(config, rows.schema(), hasPulsarSparkDefaults()).writeAll(rows);
        return new BaseRelation() {
            @Override
            public SQLContext sqlContext() {
                return context;
            }

            @Override
            public StructType schema() {
                return rows.schema();
            }
        };
    }

    @Override
    public final String toString() {
        return formatName;
    }
}
