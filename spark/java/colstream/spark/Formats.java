package colstream.spark;

import org.apache.spark.sql.internal.SQLConf;

/** The format names. If a JVM connector with the same name is on the class path, Spark uses that one. */
public final class Formats {
    private Formats() {
    }

    /** {@code colstream-kafka}. */
    public static final class ColstreamKafka extends TopicProvider {
        public ColstreamKafka() {
            super("colstream-kafka", "kafka");
        }
    }

    /** {@code colstream-pulsar}. */
    public static final class ColstreamPulsar extends TopicProvider {
        public ColstreamPulsar() {
            super("colstream-pulsar", "pulsar");
        }
    }

    /** {@code kafka}. */
    public static final class Kafka extends TopicProvider {
        public Kafka() {
            // Spark ignores case when it looks up a format, but not when it compares the name with
            // spark.sql.sources.useV1SourceList, which has `kafka` and would turn off columnar reads.
            super("Kafka", "kafka");
        }
    }

    /** {@code pulsar}. */
    public static final class Pulsar extends TopicProvider {
        public Pulsar() {
            super("pulsar", "pulsar");
        }

        /** Python's {@code register} turns them off, since its own source of this name never had them. */
        @Override
        boolean hasPulsarSparkDefaults() {
            return Boolean.parseBoolean(SQLConf.get().getConfString("spark.colstream.pulsarSparkDefaults", "true"));
        }
    }
}
