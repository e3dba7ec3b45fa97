package colstream.spark;

import org.apache.spark.QueryContext;
import org.apache.spark.sql.AnalysisException;
import org.apache.spark.unsafe.Platform;
import scala.Option;
import scala.collection.immutable.Map$;

/** A write that is rejected before it starts. The JVM connectors throw an {@link AnalysisException} for those too. */
final class InvalidWriteException extends AnalysisException {
    private static final long serialVersionUID = 1L;

    InvalidWriteException(String message) {
        super(message, Option.empty(), Option.empty(), Option.empty(), Option.empty(), Map$.MODULE$.empty(),
            new QueryContext[0]);
    }

    /** Throws this checked exception from a method that Scala declares without one. It never returns. */
    RuntimeException raise() {
        Platform.throwException(this);
        return new IllegalStateException(this);
    }
}
