package colstream.spark;

import com.fasterxml.jackson.databind.JsonNode;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import org.apache.spark.sql.connector.expressions.Expression;
import org.apache.spark.sql.connector.expressions.Literal;
import org.apache.spark.sql.connector.expressions.NamedReference;
import org.apache.spark.sql.connector.expressions.filter.Predicate;
import org.apache.spark.sql.connector.read.Scan;
import org.apache.spark.sql.connector.read.SupportsPushDownLimit;
import org.apache.spark.sql.connector.read.SupportsPushDownRequiredColumns;
import org.apache.spark.sql.connector.read.SupportsPushDownV2Filters;
import org.apache.spark.sql.types.DataTypes;
import org.apache.spark.sql.types.StructType;

/** Collects the columns, filters and limit of a query for the library. */
final class TopicScanBuilder implements SupportsPushDownRequiredColumns, SupportsPushDownV2Filters, SupportsPushDownLimit {
    /** Keeps a request within the library's JSON nesting limit. A deeper filter is left to Spark. */
    private static final int MAX_FILTER_DEPTH = 32;

    private final Config config;
    private final StructType tableSchema;
    private final String resolvedTable;
    private final List<Predicate> pushedFilters = new ArrayList<>();
    private StructType readSchema;
    private Integer limit;

    TopicScanBuilder(Config config, StructType tableSchema, String resolvedTable) {
        this.config = config;
        this.tableSchema = tableSchema;
        this.resolvedTable = resolvedTable;
        this.readSchema = tableSchema;
    }

    @Override
    public void pruneColumns(StructType requiredSchema) {
        readSchema = requiredSchema;
    }

    @Override
    public Predicate[] pushPredicates(Predicate[] filters) {
        JsonNode isExact = Native.request("translateFilters", "config", config, "filters", toJson(filters, 0));
        List<Predicate> remainingFilters = new ArrayList<>();
        for (int index = 0; index < filters.length; index++) {
            if (!isExact.get(index).isNull()) {
                pushedFilters.add(filters[index]);
            }
            if (!isExact.get(index).booleanValue()) {
                remainingFilters.add(filters[index]);
            }
        }
        return remainingFilters.toArray(Predicate[]::new);
    }

    @Override
    public Predicate[] pushedPredicates() {
        return pushedFilters.toArray(Predicate[]::new);
    }

    /** It applies to each task, and Spark applies it again to their union. */
    @Override
    public boolean pushLimit(int rowCount) {
        limit = rowCount;
        return true;
    }

    @Override
    public Scan build() {
        JsonNode table = Native.request("planScan", "config", config, "table", resolvedTable, "limit", limit,
            "tableSchema", tableSchema.json(), "readSchema", readSchema.json(), "filters", toJson(pushedPredicates(), 0));
        String description = config + " PushedFilters: " + pushedFilters + (limit == null ? "" : ", PushedLimit: " + limit);
        return new TopicScan(config, table.textValue(), readSchema, description);
    }

    private static List<Object> toJson(Expression[] expressions, int depth) {
        return Arrays.stream(expressions).map(expression -> toJson(expression, depth)).toList();
    }

    private static Object toJson(Expression expression, int depth) {
        if (expression instanceof Predicate call && depth < MAX_FILTER_DEPTH) {
            return Map.of("call", List.of(call.name(), toJson(call.children(), depth + 1)));
        }
        if (expression instanceof NamedReference column && column.fieldNames().length == 1) {
            return Map.of("column", column.fieldNames()[0]);
        }
        if (expression instanceof Literal<?> literal && literal.value() != null) {
            if (literal.value() instanceof Long || literal.value() instanceof Integer) {
                return Map.of("integer", literal.value());
            }
            // A string with another collation has another type.
            if (DataTypes.StringType.equals(literal.dataType())) {
                return Map.of("string", literal.value().toString());
            }
        }
        return "other";
    }
}
