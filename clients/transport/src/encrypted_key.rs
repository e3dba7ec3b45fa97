//! Decrypts the private keys that OpenSSL writes as PEM.

use aes::{Aes128, Aes192, Aes256};
use base64::prelude::{BASE64_STANDARD, Engine};
use cbc::cipher::{BlockCipherDecrypt, BlockModeDecrypt, KeyInit, KeyIvInit, block_padding::Pkcs7};
use des::TdesEde3;
use md5::{Digest, Md5};
use pkcs5::der::{AnyRef, Decode, Encode};
use pkcs12::{
    PKCS_12_PBE_WITH_SHAAND3_KEY_TRIPLE_DES_CBC,
    kdf::{Pkcs12KeyType, derive_key_utf8},
    pbe_params::{EncryptedPrivateKeyInfo, Pkcs12PbeParams},
};
use rustls::pki_types::PrivateKeyDer;

/// The first encrypted key in PEM text.
pub(crate) struct EncryptedKey<'a> {
    /// The `DEK-Info` header of OpenSSL's traditional format. With `None`, the format is PKCS#8.
    cipher_header: Option<&'a str>,
    base64: &'a str,
}

impl<'a> EncryptedKey<'a> {
    pub(crate) fn find(pem: &'a str) -> Option<Self> {
        if let Some((_, rest)) = pem.split_once("-----BEGIN ENCRYPTED PRIVATE KEY-----") {
            return Some(Self { cipher_header: None, base64: rest.split_once("-----")?.0 });
        }
        let (header, rest) = pem.split_once("DEK-Info:")?.1.trim_start().split_once(char::is_whitespace)?;
        Some(Self { cipher_header: Some(header), base64: rest.split_once("-----")?.0 })
    }

    /// Returns `None` if `password` is wrong, the key is malformed or its cipher is not supported.
    pub(crate) fn decrypt(&self, password: &str) -> Option<PrivateKeyDer<'static>> {
        let bytes = BASE64_STANDARD.decode(self.base64.split_whitespace().collect::<String>()).ok()?;
        let der = match self.cipher_header {
            Some(header) => decrypt_traditional(header, &bytes, password)?,
            None => decrypt_pkcs8(&bytes, password)?,
        };
        // One wrong password in 256 results in valid padding.
        AnyRef::from_der(&der).ok()?;
        der.try_into().ok()
    }
}

fn decrypt_pkcs8(der: &[u8], password: &str) -> Option<Vec<u8>> {
    let info = EncryptedPrivateKeyInfo::from_der(der).ok()?;
    let algorithm = info.encryption_algorithm;
    let ciphertext = info.encrypted_data.as_bytes();
    if algorithm.oid != PKCS_12_PBE_WITH_SHAAND3_KEY_TRIPLE_DES_CBC {
        return pkcs5::EncryptionScheme::from_der(&algorithm.to_der().ok()?).ok()?.decrypt(password, ciphertext).ok();
    }
    // Keys for Java's client often have this older scheme, `PBE-SHA1-3DES`.
    let parameters: Pkcs12PbeParams = algorithm.parameters?.decode_as().ok()?;
    let derive = |key_type, length| {
        derive_key_utf8::<sha1::Sha1>(password, parameters.salt.as_bytes(), key_type, parameters.iterations, length)
            .ok()
    };
    decrypt_cbc::<TdesEde3>(&derive(Pkcs12KeyType::EncryptionKey, 24)?, &derive(Pkcs12KeyType::Iv, 8)?, ciphertext)
}

fn decrypt_traditional(header: &str, ciphertext: &[u8], password: &str) -> Option<Vec<u8>> {
    let (cipher_name, iv) = header.split_once(',')?;
    let iv = hex::decode(iv).ok()?;
    // This is OpenSSL's `EVP_BytesToKey` with one iteration.
    let salted_password = [password.as_bytes(), iv.get(..8)?].concat();
    let mut key = Md5::digest(&salted_password).to_vec();
    key.extend(Md5::new_with_prefix(&key).chain_update(&salted_password).finalize());
    match cipher_name {
        "AES-128-CBC" => decrypt_cbc::<Aes128>(&key[..16], &iv, ciphertext),
        "AES-192-CBC" => decrypt_cbc::<Aes192>(&key[..24], &iv, ciphertext),
        "AES-256-CBC" => decrypt_cbc::<Aes256>(&key, &iv, ciphertext),
        "DES-EDE3-CBC" => decrypt_cbc::<TdesEde3>(&key[..24], &iv, ciphertext),
        _ => None,
    }
}

fn decrypt_cbc<C: BlockCipherDecrypt + KeyInit>(key: &[u8], iv: &[u8], ciphertext: &[u8]) -> Option<Vec<u8>> {
    cbc::Decryptor::<C>::new_from_slices(key, iv).ok()?.decrypt_padded_vec::<Pkcs7>(ciphertext).ok()
}
