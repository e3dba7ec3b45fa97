package colstream.spark;

import com.fasterxml.jackson.core.JsonFactory;
import com.fasterxml.jackson.core.JsonProcessingException;
import com.fasterxml.jackson.core.StreamReadConstraints;
import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.IOException;
import java.io.InputStream;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.HashMap;
import java.util.Map;
import org.apache.spark.TaskContext;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;
import org.slf4j.event.Level;

/** The Rust library. Its requests are defined in {@code jni/src/request.rs}. */
final class Native {
    private static final Logger LOGGER = LoggerFactory.getLogger("colstream");
    /** The schemas of a table are one string, which may exceed Jackson's default limit. */
    private static final ObjectMapper MAPPER = new ObjectMapper(JsonFactory.builder()
        .streamReadConstraints(StreamReadConstraints.builder().maxStringLength(Integer.MAX_VALUE).build())
        .build());

    private static boolean isLoaded;

    private Native() {
    }

    /** Runs {@code operation}. The {@code arguments} are names and values in turn. */
    static JsonNode request(String operation, Object... arguments) {
        Map<Object, Object> fields = new HashMap<>();
        for (int index = 0; index < arguments.length; index += 2) {
            fields.put(arguments[index], arguments[index + 1]);
        }
        loadLibrary();
        try {
            return MAPPER.readTree(call(MAPPER.writeValueAsString(Map.of(operation, fields))));
        } catch (JsonProcessingException error) {
            throw new UncheckedIOException(error);
        }
    }

    /** Returns the address of an {@code ArrowArray} that is valid until the next call or the close, or 0 at the end. */
    static native long readBatch(long handle);

    /** Sends {@code rows}: each {@code UnsafeRow} after its size as a long, and then a size of zero. */
    static native void writeRows(long handle, byte[] rows);

    private static native String call(String request);

    /** It is not a static initializer, whose failure would be reported to the first caller only. */
    @SuppressWarnings("restricted")
    private static synchronized void loadLibrary() {
        if (isLoaded) {
            return;
        }
        String platform = System.getProperty("os.name") + "-" + System.getProperty("os.arch");
        String fileName = System.mapLibraryName("colstream_jni");
        try (InputStream library = Native.class.getResourceAsStream(platform + "/" + fileName)) {
            if (library == null) {
                throw new UnsupportedOperationException(
                    "the colstream jar has no library for " + platform + "; build the jar on that platform");
            }
            Path file = Files.createTempFile(null, fileName);
            try {
                Files.write(file, library.readAllBytes());
                System.load(file.toAbsolutePath().toString());
            } finally {
                if (!file.toFile().delete()) {
                    file.toFile().deleteOnExit();
                }
            }
        } catch (IOException error) {
            throw new UncheckedIOException("cannot copy the colstream library to java.io.tmpdir", error);
        }
        isLoaded = true;
    }

    // The library calls the methods below, on the thread of the current request.

    private static boolean isCancelled() {
        TaskContext task = TaskContext.get();
        return Thread.currentThread().isInterrupted() || task != null && task.isInterrupted();
    }

    private static void log(String level, String message) {
        LOGGER.atLevel(Level.valueOf(level)).log(message);
    }

    private static void throwError(String kind, String message) throws InterruptedException {
        switch (kind) {
            case "InvalidOption" -> throw new IllegalArgumentException(message);
            case "Stopped" -> {
                // Spark takes this exception as the normal end of a stopped query or a killed task.
                Thread.interrupted();
                throw new InterruptedException(message);
            }
            default -> throw new ColstreamException(kind, message);
        }
    }
}
