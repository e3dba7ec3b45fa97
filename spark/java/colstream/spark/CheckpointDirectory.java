package colstream.spark;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.FileNotFoundException;
import java.io.IOException;
import java.io.InputStream;
import java.io.UncheckedIOException;
import java.util.Comparator;
import java.util.List;
import java.util.stream.Stream;
import org.apache.hadoop.fs.Path;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.execution.streaming.checkpointing.CheckpointFileManager;
import org.apache.spark.sql.execution.streaming.checkpointing.CheckpointFileManager$;

/** A directory in a query's checkpoint, on any file system of Hadoop. */
final class CheckpointDirectory {
    private final Path directory;
    private final CheckpointFileManager manager;

    CheckpointDirectory(String location) {
        directory = new Path(location);
        manager = CheckpointFileManager$.MODULE$.create(directory, SparkSession.active().sessionState().newHadoopConf());
    }

    /** Returns the text of a file, or null if it does not exist. */
    String read(String name) {
        try (InputStream input = manager.open(new Path(directory, name))) {
            return new String(input.readAllBytes(), UTF_8);
        } catch (FileNotFoundException missing) {
            return null;
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }

    /** Returns the text of the {@code count} files with the highest micro-batch ids. */
    List<String> readLastBatches(int count) {
        if (!manager.exists(directory)) {
            return List.of();
        }
        return Stream.of(manager.list(directory, path -> path.getName().matches("\\d{1,18}")))
            .map(file -> Long.valueOf(file.getPath().getName()))
            .sorted(Comparator.reverseOrder())
            .limit(count)
            .map(batchId -> read(batchId.toString()))
            .toList();
    }

    /** Replaces a file atomically. */
    void write(String name, String text) {
        manager.mkdirs(directory);
        var output = manager.createAtomic(new Path(directory, name), true);
        try {
            output.write(text.getBytes(UTF_8));
            output.close();
        } catch (IOException error) {
            output.cancel();
            throw new UncheckedIOException(error);
        }
    }
}
