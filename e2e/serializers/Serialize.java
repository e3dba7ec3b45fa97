import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.google.protobuf.DescriptorProtos.FileDescriptorProto;
import com.google.protobuf.Descriptors.Descriptor;
import com.google.protobuf.Descriptors.FileDescriptor;
import com.google.protobuf.DynamicMessage;
import com.google.protobuf.TextFormat;
import com.google.protobuf.Timestamp;
import java.util.*;
import org.apache.avro.Schema;
import org.apache.avro.generic.GenericDatumReader;
import org.apache.avro.io.DecoderFactory;
import org.apache.kafka.common.header.internals.RecordHeaders;
import org.apache.kafka.common.serialization.Serializer;

/** Runs a Kafka serializer for each request in the JSON list on standard input, and prints the payloads and headers. */
public class Serialize {
    static final ObjectMapper JSON = new ObjectMapper();

    @SuppressWarnings("unchecked")
    public static void main(String[] arguments) throws Exception {
        var results = new ArrayList<Object>();
        for (var request : JSON.readTree(System.in)) {
            var serializer = (Serializer<Object>) Class.forName(request.get("serializer").asText()).getConstructor().newInstance();
            serializer.configure(JSON.convertValue(request.get("config"), Map.class), request.path("isKey").asBoolean());
            var headers = new RecordHeaders();
            var payload = serializer.serialize(request.get("topic").asText(), headers, createValue(request));
            var pairs = new ArrayList<Object>();
            headers.forEach(header -> pairs.add(List.of(header.key(), HexFormat.of().formatHex(header.value()))));
            results.add(Map.of("payload", HexFormat.of().formatHex(payload), "headers", pairs));
        }
        System.out.println(JSON.writeValueAsString(results));
        // Some serializers leave threads running.
        System.exit(0);
    }

    static Object createValue(JsonNode request) throws Exception {
        var value = request.get("value");
        var schemaText = request.path("schema").asText();
        return switch (request.get("kind").asText()) {
            case "avro" -> {
                var schema = new Schema.Parser().parse(schemaText);
                yield new GenericDatumReader<>(schema).read(null, DecoderFactory.get().jsonDecoder(schema, value.toString()));
            }
            case "protobuf" -> {
                var imports = new FileDescriptor[] {Timestamp.getDescriptor().getFile()};
                var file = FileDescriptor.buildFrom(FileDescriptorProto.parseFrom(HexFormat.of().parseHex(schemaText)), imports);
                Descriptor type = null;
                for (var name : request.get("message").asText().split("\\.")) {
                    type = type == null ? file.findMessageTypeByName(name) : type.findNestedTypeByName(name);
                }
                var builder = DynamicMessage.newBuilder(type);
                TextFormat.merge(value.asText(), builder);
                yield builder.build();
            }
            case "glue-json" -> {
                var type = Class.forName("com.amazonaws.services.schemaregistry.serializers.json.JsonDataWithSchema");
                var builder = type.getMethod("builder", String.class, String.class).invoke(null, schemaText, value.toString());
                yield builder.getClass().getMethod("build").invoke(builder);
            }
            case "json" -> value;
            default -> JSON.convertValue(value, Class.forName(request.get("kind").asText()));
        };
    }
}
