//! From the shared secret to TLS credentials.
//!
//! Everyone who has the secret derives the same certificate authority and a certificate from it, so mutual TLS admits
//! exactly them, and no files are needed. Zenoh's client also trusts the web's public authorities. A worker therefore
//! answers a challenge too; an impostor cannot pass that on to a real worker, which would want a client's certificate.

use std::num::NonZeroU32;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};
use ring::{hmac, pbkdf2};
use serde_json::{Value, json};

use super::CLUSTER_ENVIRONMENT;
use crate::backend::ClusterKey;
use crate::error::{Result, ensure, error};

/// Anyone who connects sees the certificate, and can try secrets against it. This makes each try slow.
const ROUNDS: NonZeroU32 = NonZeroU32::new(100_000).unwrap();
/// PKCS #8's wrapping of an Ed25519 seed, from RFC 8410.
const SEED_PREFIX: [u8; 16] = [0x30, 0x2e, 2, 1, 0, 0x30, 5, 6, 3, 0x2b, 0x65, 0x70, 4, 0x22, 4, 0x20];

pub(super) struct Credentials {
    master: hmac::Key,
    /// Zenoh's `transport/link/tls`.
    pub tls: Value,
}

impl Credentials {
    pub fn of(key: Option<&ClusterKey>) -> Result<Option<Self>> {
        let Some(key) = key else { return Ok(None) };
        let (variable, value) = CLUSTER_ENVIRONMENT;
        ensure!(
            std::env::var_os(variable).is_some_and(|set| set == value),
            InvalidRequest,
            "Zenoh's TLS is not safe on several threads. To use a key, start the process with {variable}='{value}'"
        );
        let mut secret = [0; 32];
        pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA256, ROUNDS, b"sconce cluster", key.secret(), &mut secret);
        let master = hmac::Key::new(hmac::HMAC_SHA256, &secret);
        let tls = tls_settings(&master).map_err(|cause| {
            error!(Device, "no certificate can be made from the cluster's key ({cause}). Report this")
        })?;
        Ok(Some(Self { master, tls }))
    }

    pub fn answer(&self, challenge: &[u8]) -> Vec<u8> {
        hmac::sign(&self.master, &[b"challenge ", challenge].concat()).as_ref().into()
    }
}

fn tls_settings(master: &hmac::Key) -> Result<Value, rcgen::Error> {
    let identity = |name: &str| {
        let mut parameters = CertificateParams::new([name.to_owned()])?;
        parameters.distinguished_name.push(DnType::CommonName, name);
        let seed = hmac::sign(master, name.as_bytes());
        Ok::<_, rcgen::Error>((parameters, KeyPair::try_from([&SEED_PREFIX, seed.as_ref()].concat())?))
    };
    let (mut authority, authority_key) = identity("authority")?;
    let (member, member_key) = identity("member")?;
    authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    let root = authority.self_signed(&authority_key)?;
    let certificate = member.signed_by(&member_key, &Issuer::new(authority, authority_key))?;
    let [root, certificate, key] =
        [root.pem(), certificate.pem(), member_key.serialize_pem()].map(|pem| BASE64_STANDARD.encode(pem));
    Ok(json!({
        "enable_mtls": true,
        // A worker does not know by which names it is reached.
        "verify_name_on_connect": false,
        "root_ca_certificate_base64": root,
        "listen_certificate_base64": certificate,
        "listen_private_key_base64": key,
        "connect_certificate_base64": certificate,
        "connect_private_key_base64": key,
    }))
}
