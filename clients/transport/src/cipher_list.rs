//! OpenSSL's syntax for lists of TLS 1.2 cipher suites, such as `HIGH:!aNULL:ECDHE+AESGCM`.

use crate::Cipher;

/// Returns true if `list` selects `cipher`. As in OpenSSL, an unknown name selects nothing.
pub(crate) fn selects_cipher(list: &str, cipher: &Cipher) -> bool {
    let mut is_selected = false;
    for rule in list.split([':', ',', ';', ' ']) {
        let expression = rule.trim_start_matches(['!', '-', '+']);
        // A directive such as `@STRENGTH` may follow without a separator.
        let expression = expression.split('@').next().unwrap_or_default();
        if !expression.split('+').all(|name| matches_name(name, cipher)) {
            continue;
        }
        match rule.chars().next() {
            Some('!') => return false,
            Some('-') => is_selected = false,
            // It only changes the order.
            Some('+') => {}
            _ => is_selected = true,
        }
    }
    is_selected
}

/// Returns the value of the last `@SECLEVEL` directive.
pub(crate) fn parse_security_level(list: &str) -> Option<u32> {
    list.rsplit_once("@SECLEVEL=")?.1.chars().next()?.to_digit(10)
}

/// Every supported suite has an ECDHE key exchange and an AEAD cipher, so no alias of a MAC matches, nor does `RSA`.
fn matches_name(name: &str, cipher: &Cipher) -> bool {
    let component = match name {
        "ALL" | "DEFAULT" | "HIGH" | "TLSv1.2" | "ECDH" | "ECDHE" | "EECDH" | "kECDHE" | "kEECDH" => "ECDHE",
        "aRSA" => "-RSA-",
        "aECDSA" | "ECDSA" => "ECDSA",
        "AES" | "AESGCM" | "FIPS" => "AES",
        "AES128" | "AES256" | "CHACHA20" => name,
        _ => return cipher.has_name(name),
    };
    cipher.openssl_name.contains(component)
}
