package colstream.spark;

import static scala.jdk.javaapi.CollectionConverters.asJava;

import org.apache.spark.sql.SparkSessionExtensions;
import org.apache.spark.sql.SparkSessionExtensionsProvider;
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan;
import org.apache.spark.sql.catalyst.streaming.StreamingRelationV2;
import org.apache.spark.sql.connector.catalog.Table;
import org.apache.spark.sql.execution.datasources.v2.DataSourceV2Relation;
import scala.runtime.BoxedUnit;

/** Spark finds this service when it creates a session. */
public final class Extensions implements SparkSessionExtensionsProvider {
    @Override
    public BoxedUnit apply(SparkSessionExtensions extensions) {
        extensions.injectPostHocResolutionRule(session -> new ResumedColumnsRule());
        extensions.injectCheckRule(session -> plan -> {
            asJava(plan.collectLeaves()).forEach(Extensions::checkOptions);
            return BoxedUnit.UNIT;
        });
        return BoxedUnit.UNIT;
    }

    /** Makes {@code load} reject an option that does not suit a batch read or a stream. A provider is not told which it is. */
    private static void checkOptions(LogicalPlan leaf) {
        Table table = null;
        if (leaf instanceof DataSourceV2Relation relation) {
            table = relation.table();
        } else if (leaf instanceof StreamingRelationV2 relation) {
            table = relation.table();
        }
        if (table instanceof TopicTable topics && topics.resolvedTable() != null) {
            Native.request("checkOptions", "config", topics.config(), "isStream", leaf.isStreaming());
        }
    }
}
