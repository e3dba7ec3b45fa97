//! The imports that Confluent's clients and `protoc` bundle, which a registered schema need not list as references.

/// Returns the source of the bundled file at `path`, reduced to its names, field numbers and types.
pub(super) fn get_source(path: &str) -> Option<String> {
    let (directory, name) = path.strip_suffix(".proto")?.rsplit_once('/')?;
    let (package, files): (_, &[_]) = match directory {
        "confluent" if name == "meta" => return Some(format_meta_file()),
        // Older Python clients use `confluent/types`.
        "confluent/type" | "confluent/types" => ("confluent.type", &CONFLUENT),
        "google/type" => ("google.type", &GOOGLE),
        "google/protobuf" => ("pb", &LANGUAGE_FEATURES),
        _ => return None,
    };
    let &(_, import, body) = files.iter().find(|file| file.0 == name)?;
    Some(format_file(package, import, body))
}

fn format_file(package: &str, import: &str, body: &str) -> String {
    let import = if import.is_empty() { String::new() } else { format!("import \"google/protobuf/{import}.proto\";") };
    let syntax = if package == "pb" { "proto2" } else { "proto3" };
    format!("syntax = \"{syntax}\"; package {package}; {import} {body}")
}

fn format_meta_file() -> String {
    let option_targets =
        [("File", "file"), ("Message", "message"), ("Field", "field"), ("Enum", "enum"), ("EnumValue", "enum_value")];
    let options = option_targets
        .map(|(kind, name)| format!("extend google.protobuf.{kind}Options {{ Meta {name}_meta = 1088; }}"));
    let messages = "message Meta { string doc = 1; map<string, string> params = 2; repeated string tags = 3; repeated Rule rules = 4; }
        message Rule { string name = 1; string doc = 2; string expr = 3; string sql = 4; }";
    format_file("confluent", "descriptor", &format!("{messages} {}", options.concat()))
}

const CONFLUENT: [(&str, &str, &str); 2] = [
    ("decimal", "", "message Decimal { bytes value = 1; uint32 precision = 2; int32 scale = 3; }"),
    ("variant", "", "message Variant { bytes metadata = 1; bytes value = 2; }"),
];

/// The features with which an edition configures code generators.
#[rustfmt::skip]
const LANGUAGE_FEATURES: [(&str, &str, &str); 3] = [
    ("cpp_features", "descriptor", "extend google.protobuf.FeatureSet { optional CppFeatures cpp = 1000; }
        message CppFeatures { optional bool legacy_closed_enum = 1; optional StringType string_type = 2; optional bool
        enum_name_uses_string_view = 3; enum StringType { STRING_TYPE_UNKNOWN = 0; VIEW = 1; CORD = 2; STRING = 3; } }"),
    ("go_features", "descriptor", "extend google.protobuf.FeatureSet { optional GoFeatures go = 1002; }
        message GoFeatures { optional bool legacy_unmarshal_json_enum = 1; optional APILevel api_level = 2; optional
        StripEnumPrefix strip_enum_prefix = 3; enum APILevel { API_LEVEL_UNSPECIFIED = 0; API_OPEN = 1; API_HYBRID = 2;
        API_OPAQUE = 3; } enum StripEnumPrefix { STRIP_ENUM_PREFIX_UNSPECIFIED = 0; STRIP_ENUM_PREFIX_KEEP = 1;
        STRIP_ENUM_PREFIX_GENERATE_BOTH = 2; STRIP_ENUM_PREFIX_STRIP = 3; } }"),
    ("java_features", "descriptor", "extend google.protobuf.FeatureSet { optional JavaFeatures java = 1001; }
        message JavaFeatures { optional bool legacy_closed_enum = 1; optional Utf8Validation utf8_validation = 2;
        optional bool large_enum = 3; optional bool use_old_outer_classname_default = 4; optional
        NestInFileClassFeature.NestInFileClass nest_in_file_class = 5; enum Utf8Validation { UTF8_VALIDATION_UNKNOWN =
        0; DEFAULT = 1; VERIFY = 2; } message NestInFileClassFeature { enum NestInFileClass { NEST_IN_FILE_CLASS_UNKNOWN
        = 0; NO = 1; YES = 2; LEGACY = 3; } } }"),
];

#[rustfmt::skip]
const GOOGLE: [(&str, &str, &str); 17] = [
    ("calendar_period", "", "enum CalendarPeriod { CALENDAR_PERIOD_UNSPECIFIED = 0; DAY = 1; WEEK = 2; FORTNIGHT =
        3; MONTH = 4; QUARTER = 5; HALF = 6; YEAR = 7; }"),
    ("color", "wrappers", "message Color { float red = 1; float green = 2; float blue = 3;
        google.protobuf.FloatValue alpha = 4; }"),
    ("date", "", "message Date { int32 year = 1; int32 month = 2; int32 day = 3; }"),
    ("datetime", "duration", "message DateTime { int32 year = 1; int32 month = 2; int32 day = 3; int32 hours = 4;
        int32 minutes = 5; int32 seconds = 6; int32 nanos = 7; oneof time_offset { google.protobuf.Duration
        utc_offset = 8; TimeZone time_zone = 9; } } message TimeZone { string id = 1; string version = 2; }"),
    ("dayofweek", "", "enum DayOfWeek { DAY_OF_WEEK_UNSPECIFIED = 0; MONDAY = 1; TUESDAY = 2; WEDNESDAY = 3;
        THURSDAY = 4; FRIDAY = 5; SATURDAY = 6; SUNDAY = 7; }"),
    ("decimal", "", "message Decimal { string value = 1; }"),
    ("expr", "", "message Expr { string expression = 1; string title = 2; string description = 3; string location =
        4; }"),
    ("fraction", "", "message Fraction { int64 numerator = 1; int64 denominator = 2; }"),
    ("interval", "timestamp", "message Interval { google.protobuf.Timestamp start_time = 1;
        google.protobuf.Timestamp end_time = 2; }"),
    ("latlng", "", "message LatLng { double latitude = 1; double longitude = 2; }"),
    ("localized_text", "", "message LocalizedText { string text = 1; string language_code = 2; }"),
    ("money", "", "message Money { string currency_code = 1; int64 units = 2; int32 nanos = 3; }"),
    ("month", "", "enum Month { MONTH_UNSPECIFIED = 0; JANUARY = 1; FEBRUARY = 2; MARCH = 3; APRIL = 4; MAY = 5;
        JUNE = 6; JULY = 7; AUGUST = 8; SEPTEMBER = 9; OCTOBER = 10; NOVEMBER = 11; DECEMBER = 12; }"),
    ("phone_number", "", "message PhoneNumber { message ShortCode { string region_code = 1; string number = 2; }
        oneof kind { string e164_number = 1; ShortCode short_code = 2; } string extension = 3; }"),
    ("postal_address", "", "message PostalAddress { int32 revision = 1; string region_code = 2; string language_code
        = 3; string postal_code = 4; string sorting_code = 5; string administrative_area = 6; string locality = 7;
        string sublocality = 8; repeated string address_lines = 9; repeated string recipients = 10; string
        organization = 11; }"),
    ("quaternion", "", "message Quaternion { double x = 1; double y = 2; double z = 3; double w = 4; }"),
    ("timeofday", "", "message TimeOfDay { int32 hours = 1; int32 minutes = 2; int32 seconds = 3; int32 nanos = 4;
        }"),
];
