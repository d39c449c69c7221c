//! Checks a server's certificate as libpq does. The web's rules, which rustls follows, are narrower: they refuse
//! version 1 certificates, self-signed ones, and names given only as the common name. PostgreSQL's manual makes all three.

use rustls::{
    CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{self, WebPkiSupportedAlgorithms},
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::ParsedCertificate,
};
use x509_cert::{
    Certificate, Version,
    der::{
        self, Decode, Encode, EncodeValue,
        oid::db::{rfc4519::COMMON_NAME, rfc5280::ID_CE_SUBJECT_ALT_NAME},
    },
    spki::AlgorithmIdentifierOwned,
};

#[derive(Debug)]
pub(super) struct Verifier {
    /// `None` encrypts without asking who the server is.
    pub(super) trusted: Option<Vec<CertificateDer<'static>>>,
    pub(super) checks_name: bool,
    pub(super) algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        end_entity: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Some(trusted) = &self.trusted else { return Ok(ServerCertVerified::assertion()) };
        let certificate = Certificate::from_der(end_entity).map_err(bad_encoding)?;
        if trusted.contains(end_entity) {
            check_dates(&certificate, now)?;
        } else if certificate.tbs_certificate.version == Version::V1 {
            check_dates(&certificate, now)?;
            let mut roots = trusted.iter().filter_map(|root| Certificate::from_der(root).ok());
            if !roots.any(|root| self.has_issued(&root, &certificate).unwrap_or(false)) {
                return Err(CertificateError::UnknownIssuer.into());
            }
        } else {
            let (mut roots, parsed) = (RootCertStore::empty(), ParsedCertificate::try_from(end_entity)?);
            roots.add_parsable_certificates(trusted.iter().cloned());
            verify_server_cert_signed_by_trust_anchor(&parsed, &roots, intermediates, now, self.algorithms.all)?;
        }
        if self.checks_name {
            check_name(end_entity, &certificate, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        der: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls12_signature(message, der, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        der: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = Certificate::from_der(der).and_then(|it| it.tbs_certificate.subject_public_key_info.to_der());
        crypto::verify_tls13_signature_with_raw_key(
            message,
            &key.map_err(bad_encoding)?.into(),
            signature,
            &self.algorithms,
        )
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

impl Verifier {
    /// Directly, with no intermediate.
    fn has_issued(&self, root: &Certificate, certificate: &Certificate) -> der::Result<bool> {
        let identifier = |algorithm: &AlgorithmIdentifierOwned| {
            let mut bytes = Vec::new();
            algorithm.encode_value(&mut bytes).map(|()| bytes)
        };
        let key = &root.tbs_certificate.subject_public_key_info;
        let (key_kind, signature_kind) = (identifier(&key.algorithm)?, identifier(&certificate.signature_algorithm)?);
        let (signed, signature) = (certificate.tbs_certificate.to_der()?, certificate.signature.raw_bytes());
        let is_signed = self.algorithms.all.iter().any(|algorithm| {
            (&*algorithm.public_key_alg_id(), &*algorithm.signature_alg_id()) == (&key_kind, &signature_kind)
                && algorithm.verify_signature(key.subject_public_key.raw_bytes(), &signed, signature).is_ok()
        });
        Ok(is_signed && root.tbs_certificate.subject == certificate.tbs_certificate.issuer)
    }
}

fn check_dates(certificate: &Certificate, now: UnixTime) -> Result<(), CertificateError> {
    let validity = certificate.tbs_certificate.validity;
    match now.as_secs() {
        now if now < validity.not_before.to_unix_duration().as_secs() => Err(CertificateError::NotValidYet),
        now if now > validity.not_after.to_unix_duration().as_secs() => Err(CertificateError::Expired),
        _ => Ok(()),
    }
}

/// The common name counts only where there are no alternative names.
fn check_name(der: &CertificateDer<'_>, certificate: &Certificate, name: &ServerName<'_>) -> Result<(), Error> {
    let contents = &certificate.tbs_certificate;
    if contents.extensions.iter().flatten().any(|extension| extension.extn_id == ID_CE_SUBJECT_ALT_NAME) {
        return verify_server_name(&ParsedCertificate::try_from(der)?, name);
    }
    let common_name =
        contents.subject.0.iter().flat_map(|part| part.0.iter()).find(|attribute| attribute.oid == COMMON_NAME);
    match common_name.is_some_and(|common| common.value.value().eq_ignore_ascii_case(name.to_str().as_bytes())) {
        true => Ok(()),
        false => Err(CertificateError::NotValidForName.into()),
    }
}

fn bad_encoding(_: der::Error) -> CertificateError {
    CertificateError::BadEncoding
}
