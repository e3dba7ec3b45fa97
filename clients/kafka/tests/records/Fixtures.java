// Writes the logs in `fixtures` with Kafka's own record classes. Each has a `.txt` file with what Kafka reads from it.
// usage: java -cp "$HOME/.cache/colstream/kafka/*" Fixtures.java fixtures

import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import org.apache.kafka.common.compress.Compression;
import org.apache.kafka.common.header.Header;
import org.apache.kafka.common.header.internals.RecordHeader;
import org.apache.kafka.common.record.TimestampType;
import org.apache.kafka.common.record.internal.*;
import org.apache.kafka.common.utils.internals.ByteBufferOutputStream;

static final long TIME = 1_773_480_413_589L;
static final long NO_DELETE_HORIZON = -1;
static final TimestampType CREATE = TimestampType.CREATE_TIME;
static final TimestampType APPEND = TimestampType.LOG_APPEND_TIME;

final ByteArrayOutputStream log = new ByteArrayOutputStream();
long offset = 0;

void main(String[] arguments) throws IOException {
    var directory = Path.of(arguments[0]);
    for (byte magic = 0; magic <= 2; magic++) {
        for (var codec : List.of("none", "gzip", "snappy", "lz4", "zstd").subList(0, magic == 2 ? 5 : 4)) {
            appendBatch(magic, codec, CREATE, NO_DELETE_HORIZON);
        }
        if (magic > 0) {
            appendBatch(magic, "none", APPEND, NO_DELETE_HORIZON);
            appendBatch(magic, "lz4", APPEND, NO_DELETE_HORIZON);
        }
        writeLog(directory, "format_" + magic);
    }

    appendBatch((byte) 2, "none", CREATE, TIME + 86_400_000);
    var builder = createBuilder((byte) 2, "gzip", CREATE, NO_DELETE_HORIZON);
    builder.appendWithOffset(offset + 2, TIME, null, "before a gap".getBytes());
    builder.overrideLastOffset(offset + 9);
    appendRecords(builder.build());
    var marker = new EndTransactionMarker(ControlRecordType.COMMIT, 0);
    appendRecords(MemoryRecords.withEndTransactionMarker(offset, TIME, 0, 7, (short) 0, marker));
    var empty = ByteBuffer.allocate(DefaultRecordBatch.RECORD_BATCH_OVERHEAD);
    DefaultRecordBatch.writeEmptyHeader(empty, (byte) 2, 7, (short) 0, 0, offset, offset + 4, 0, CREATE, TIME, false, false);
    appendRecords(MemoryRecords.readableRecords(empty.flip()));
    writeLog(directory, "compacted");

    // The base offset is 0 and there is no leader epoch, as in a produce request.
    offset = 0;
    appendRecords(MemoryRecords.withIdempotentRecords((byte) 2, 0, Compression.NONE, 7, (short) 8, 9, -1,
        new SimpleRecord(TIME, "key".getBytes(), null, createHeaders()),
        new SimpleRecord(5, null, "v".repeat(64).getBytes())));
    writeLog(directory, "produced");
}

MemoryRecordsBuilder createBuilder(byte magic, String codec, TimestampType type, long deleteHorizon) {
    return new MemoryRecordsBuilder(new ByteBufferOutputStream(1024), magic, Compression.of(codec).build(), type, offset,
        TIME + 1000, -1, (short) -1, -1, false, false, 0, 1024, deleteHorizon);
}

/** The offsets have a gap, and the timestamps have a negative delta and one of more than 32 bits. */
void appendBatch(byte magic, String codec, TimestampType type, long deleteHorizon) {
    var builder = createBuilder(magic, codec, type, deleteHorizon);
    var headers = magic == 2 ? createHeaders() : new Header[0];
    builder.appendWithOffset(offset, TIME, "key".getBytes(), codec.repeat(6).getBytes(), headers);
    builder.appendWithOffset(offset + 1, 5, null, new byte[0]);
    builder.appendWithOffset(offset + 3, TIME + (1L << 40), new byte[0], (byte[]) null);
    appendRecords(builder.build());
}

Header[] createHeaders() {
    return new Header[] {
        new RecordHeader("b", "1".getBytes()), new RecordHeader("", new byte[0]), new RecordHeader("b", (byte[]) null)
    };
}

void appendRecords(MemoryRecords records) {
    log.write(records.buffer().array(), records.buffer().arrayOffset(), records.sizeInBytes());
    records.batches().forEach(batch -> offset = batch.nextOffset());
}

void writeLog(Path directory, String name) throws IOException {
    var lines = new ArrayList<String>();
    for (var batch : MemoryRecords.readableRecords(ByteBuffer.wrap(log.toByteArray())).batches()) {
        batch.ensureValid();
        if (batch.isControlBatch()) continue;
        for (var record : batch) {
            var line = "%d %d %d %s %s".formatted(
                record.offset(), record.timestamp(), batch.timestampType().id, quote(record.key()), quote(record.value()));
            for (var header : record.headers()) {
                line += " " + header.key() + "=" + quote(header.value() == null ? null : ByteBuffer.wrap(header.value()));
            }
            lines.add(line);
        }
    }
    lines.add("end " + offset);
    Files.write(directory.resolve(name + ".bin"), log.toByteArray());
    Files.write(directory.resolve(name + ".txt"), lines);
    log.reset();
}

String quote(ByteBuffer bytes) {
    return bytes == null ? "null" : "'" + java.nio.charset.StandardCharsets.UTF_8.decode(bytes) + "'";
}
