import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.Map;
import org.apache.spark.sql.SparkSession;

/** Runs queries on the real pulsar-spark. Each input line is a JSON request, and its reply is the source's schema. */
public class PulsarSparkJob {
    public static class Request {
        public Map<String, String> options;
        /** A query over the view `source`, or with no `checkpoint` the rows to write to Pulsar. */
        public String sql;
        public String checkpoint, outputMode, format, path;
        /** If set, `source` has the distinct rows of the topic without these columns. */
        public String[] droppedColumns;
    }

    public static void main(String[] arguments) throws Exception {
        // Pulsar's threads would keep the JVM alive.
        Thread.currentThread().setUncaughtExceptionHandler((thread, error) -> {
            error.printStackTrace();
            System.exit(1);
        });
        var spark = SparkSession.builder().master("local[2]").getOrCreate();
        var input = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = input.readLine()) != null; ) {
            var request = new ObjectMapper().readValue(line, Request.class);
            if (request.checkpoint == null) {
                spark.sql(request.sql).write().format("pulsar").options(request.options).save();
                System.out.println();
                continue;
            }
            var source = spark.readStream().format("pulsar").options(request.options).load();
            var view = request.droppedColumns == null ? source : source.drop(request.droppedColumns).dropDuplicates();
            view.createOrReplaceTempView("source");
            var writer = spark.sql(request.sql).writeStream().format(request.format).outputMode(request.outputMode);
            var query = writer.option("checkpointLocation", request.checkpoint).start(request.path);
            query.processAllAvailable();
            query.stop();
            System.out.println(source.schema().json());
        }
        System.exit(0);
    }
}
