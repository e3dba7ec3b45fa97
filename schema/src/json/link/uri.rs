//! URI references without fragments. Unlike a URL parser, these functions accept any text, as `$id` and `$ref` require.

/// Splits `uri` into its scheme and authority, and its path.
pub(super) fn split_origin(uri: &str) -> (&str, &str) {
    let is_scheme = |name: &str| {
        name.starts_with(|first: char| first.is_ascii_alphabetic())
            && name.chars().all(|character| character.is_ascii_alphanumeric() || "+-.".contains(character))
    };
    let mut end = uri.find(':').filter(|&colon| is_scheme(&uri[..colon])).map_or(0, |colon| colon + 1);
    if let Some(authority) = uri[end..].strip_prefix("//") {
        end += 2 + authority.find('/').unwrap_or(authority.len());
    }
    uri.split_at(end)
}

/// Resolves `reference` against `base`, as RFC 3986 specifies.
pub(super) fn join_uri(base: &str, reference: &str) -> String {
    if reference.is_empty() {
        return base.to_owned();
    }
    let (base_origin, base_path) = split_origin(base);
    let (origin, path) = match split_origin(reference) {
        ("", path) if path.starts_with('/') => (base_origin, path.to_owned()),
        ("", path) => (base_origin, format!("{}/{path}", get_directory(base_path))),
        (origin, path) => (origin, path.to_owned()),
    };
    let mut segments = Vec::new();
    for segment in path.split('/') {
        match segment {
            ".." if segments.len() > 1 => _ = segments.pop(),
            "." | ".." => {}
            _ => segments.push(segment),
        }
    }
    format!("{origin}{}", segments.join("/"))
}

/// Returns the relative path from `base` to `target`, or `None` if their origins differ.
pub(super) fn make_relative(base: &str, target: &str) -> Option<String> {
    let ((base_origin, base_path), (origin, path)) = (split_origin(base), split_origin(target));
    if base_origin != origin {
        return None;
    }
    let from: Vec<_> = get_directory(base_path).split('/').collect();
    let shared_count = from.iter().zip(get_directory(path).split('/')).take_while(|(a, b)| **a == *b).count();
    let rest: Vec<_> = path.split('/').skip(shared_count).collect();
    Some("../".repeat(from.len() - shared_count) + &rest.join("/"))
}

pub(super) fn decode_percent(text: &str) -> String {
    percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned()
}

fn get_directory(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(directory, _)| directory)
}
