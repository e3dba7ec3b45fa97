package colstream.spark;

import static scala.jdk.javaapi.CollectionConverters.asJava;
import static scala.jdk.javaapi.CollectionConverters.asScala;

import java.util.ArrayList;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.function.UnaryOperator;
import org.apache.spark.sql.catalyst.analysis.UpdateAttributeNullability;
import org.apache.spark.sql.catalyst.expressions.Alias;
import org.apache.spark.sql.catalyst.expressions.Attribute;
import org.apache.spark.sql.catalyst.expressions.ExprId;
import org.apache.spark.sql.catalyst.expressions.Literal;
import org.apache.spark.sql.catalyst.expressions.NamedExpression;
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan;
import org.apache.spark.sql.catalyst.plans.logical.Project;
import org.apache.spark.sql.catalyst.rules.Rule;
import org.apache.spark.sql.catalyst.streaming.StreamingRelationV2;
import org.apache.spark.sql.catalyst.streaming.WriteToStream;
import org.apache.spark.sql.catalyst.types.DataTypeUtils;
import scala.Option;
import scala.collection.immutable.Seq;

/**
 * Gives a resumed query the columns with which its state and its sink began. Before format version 2 there was no
 * {@code __unknown}, and pulsar-spark declares a raw {@code value} as NOT NULL.
 *
 * <p>A source cannot do that itself: Spark fixes a DataFrame's columns before it names the checkpoint.
 */
final class ResumedColumnsRule extends Rule<LogicalPlan> {
    /** These sinks were created for the DataFrame's columns, so they get nulls for a removed one. */
    private static final Set<String> TYPED_SINKS = Set.of("MemorySink", "ForeachBatchSink", "ForeachWriterTable");
    /** Later offsets are in the current format, and no longer show how the query began. */
    private static final String ORIGIN_FILE = "origin";

    @Override
    public LogicalPlan apply(LogicalPlan plan) {
        if (!(plan instanceof WriteToStream write) || write.inputQuery().find(ResumedColumnsRule::mayDiffer).isEmpty()) {
            return plan;
        }
        CheckpointDirectory directory = new CheckpointDirectory(write.resolvedCheckpointLocation() + "/sources/0");
        String storedOrigin = directory.read(ORIGIN_FILE);
        String origin = storedOrigin != null ? storedOrigin : findOrigin(write.resolvedCheckpointLocation());
        if (origin == null) {
            return plan;
        }
        Set<ExprId> removedIds = new HashSet<>();
        LogicalPlan query = restoreColumns(write.inputQuery(), origin, removedIds);
        // A query that computes something from `__unknown` keeps it.
        if (query.find(node -> !node.resolved() || node.missingInput().nonEmpty()).isDefined()) {
            return plan;
        }
        if (storedOrigin == null) {
            directory.write(ORIGIN_FILE, origin);
        }
        if (TYPED_SINKS.contains(write.sink().getClass().getSimpleName())) {
            List<NamedExpression> columns = new ArrayList<>();
            for (Attribute column : asJava(write.inputQuery().output())) {
                columns.add(removedIds.contains(column.exprId()) ? createNullColumn(column) : column);
            }
            query = new Project(toSeq(columns), query);
        }
        return write.withNewChildren(toSeq(List.of(UpdateAttributeNullability.apply(query))));
    }

    private static boolean mayDiffer(LogicalPlan plan) {
        return plan instanceof StreamingRelationV2 relation && relation.table() instanceof TopicTable table
            && (table.hasDefaultUnknownColumn() || table.hasRawPulsarValue());
    }

    /** Returns {@code pulsar-spark}, {@code version-1}, or null for any other query. */
    private static String findOrigin(String checkpointLocation) {
        List<String> offsets = new CheckpointDirectory(checkpointLocation + "/offsets").readLastBatches(1);
        return offsets.isEmpty() ? null : Native.request("findOrigin", "offsets", offsets.get(0)).textValue();
    }

    private static LogicalPlan restoreColumns(LogicalPlan plan, String origin, Set<ExprId> removedIds) {
        if (mayDiffer(plan)) {
            return restoreRelation((StreamingRelationV2) plan, origin, removedIds);
        }
        List<LogicalPlan> children = asJava(plan.children()).stream()
            .map(child -> restoreColumns(child, origin, removedIds))
            .toList();
        return mapArguments(plan.withNewChildren(toSeq(children)), argument -> {
            if (!(argument instanceof Seq<?> elements)) {
                return argument;
            }
            List<?> remaining = asJava(elements).stream().filter(element -> !isRemoved(element, removedIds)).toList();
            return remaining.size() == elements.size() ? elements : toSeq(remaining);
        });
    }

    private static LogicalPlan restoreRelation(StreamingRelationV2 relation, String origin, Set<ExprId> removedIds) {
        TopicTable table = (TopicTable) relation.table();
        List<Attribute> columns = new ArrayList<>(asJava(relation.output()));
        if (table.hasDefaultUnknownColumn()) {
            removedIds.add(columns.remove(columns.size() - 1).exprId());
        }
        if (table.hasRawPulsarValue() && "pulsar-spark".equals(origin)) {
            columns.set(0, columns.get(0).withNullability(false));
        }
        Seq<Attribute> output = toSeq(columns);
        return mapArguments(relation, argument -> {
            if (argument == table) {
                return table.withColumns(DataTypeUtils.fromAttributes(output));
            }
            return argument == relation.output() ? output : argument;
        });
    }

    /** Copies a node without naming its constructor, which differs between Spark's versions. */
    private static LogicalPlan mapArguments(LogicalPlan node, UnaryOperator<Object> function) {
        Object[] arguments = new Object[node.productArity()];
        boolean hasChanged = false;
        for (int index = 0; index < arguments.length; index++) {
            Object argument = node.productElement(index);
            arguments[index] = function.apply(argument);
            hasChanged |= arguments[index] != argument;
        }
        return hasChanged ? node.makeCopy(arguments) : node;
    }

    private static boolean isRemoved(Object element, Set<ExprId> removedIds) {
        if (element instanceof Alias alias && isRemoved(alias.child(), removedIds)) {
            removedIds.add(alias.exprId());
        }
        return element instanceof NamedExpression named && removedIds.contains(named.exprId());
    }

    private static NamedExpression createNullColumn(Attribute column) {
        return new Alias(new Literal(null, column.dataType()), column.name(), column.exprId(), toSeq(List.of()),
            Option.empty(), toSeq(List.of()));
    }

    private static <T> Seq<T> toSeq(List<T> elements) {
        return asScala(elements).toList();
    }
}
