"""Converts a Connect envelope as Confluent's Avro and JSON Schema converters do, since those are not on Maven Central."""

import base64

from kafka_support import avro

DECIMAL = "org.apache.kafka.connect.data.Decimal"
AVRO_TYPES = {"int8": "int", "int16": "int", "int32": "int", "int64": "long"}
JSON_TYPES = {"struct": "object", "float": "number", "double": "number", "bytes": "string"}


def get_connect_attributes(schema):
    return {f"connect.{key}": schema[key] for key in ("name", "parameters") if key in schema}


def to_avro_schema(schema, defined_names):
    kind = schema["type"]
    if kind == "struct" and schema["name"] in defined_names:
        result = schema["name"]
    elif kind == "struct":
        defined_names.add(schema["name"])
        fields = [
            {"name": field["field"], "type": to_avro_schema(field, defined_names)}
            | ({"default": field.get("default")} if field["optional"] or "default" in field else {})
            for field in schema["fields"]
        ]
        result = {"type": "record", "name": schema["name"], "fields": fields}
    elif kind == "array":
        result = {"type": "array", "items": to_avro_schema(schema["items"], defined_names)}
    else:
        result = {"type": AVRO_TYPES.get(kind, kind), **get_connect_attributes(schema)}
    if not schema["optional"]:
        return result
    return [result, "null"] if "default" in schema else ["null", result]


def decode_bytes(value, schema):
    if value is None:
        return None
    match schema["type"]:
        case "struct":
            return {field["field"]: decode_bytes(value[field["field"]], field) for field in schema["fields"]}
        case "array":
            return [decode_bytes(item, schema["items"]) for item in value]
        case "bytes":
            return base64.b64decode(value)
        case "float" | "double":
            return float(value)
    return value


def to_avro(envelope):
    """Returns the Avro schema and the encoded payload."""
    schema = to_avro_schema(envelope["schema"], set())
    return schema, avro(schema, decode_bytes(envelope["payload"], envelope["schema"]))


def to_json_schema(schema):
    kind = schema["type"]
    result = {"type": "integer" if kind in AVRO_TYPES else JSON_TYPES.get(kind, kind)}
    if kind == "struct":
        fields = enumerate(schema["fields"])
        properties = {field["field"]: to_json_schema(field) | {"connect.index": index} for index, field in fields}
        result["properties"] = dict(sorted(properties.items()))
    elif kind == "array":
        result["items"] = to_json_schema(schema["items"])
    elif kind not in ("string", "boolean"):
        result["connect.type"] = {"float": "float32", "double": "float64"}.get(kind, kind)
    if schema.get("name") == DECIMAL:
        result["type"] = "number"
    renamed_keys = {"name": "title", "parameters": "connect.parameters", "default": "default"}
    result |= {new_key: schema[key] for key, new_key in renamed_keys.items() if key in schema}
    return {"oneOf": [{"type": "null"}, result]} if schema["optional"] else result
