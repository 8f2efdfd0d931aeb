use std::fmt::Display;
use std::sync::Arc;

use postrider_core::transport::TlsFiles;
use postrider_core::{Error, Result};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};
use tokio_rustls::TlsConnector;

/// The provider is named, since rustls panics if it has to choose and a program has two.
pub fn connector(files: &TlsFiles) -> Result<TlsConnector> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(match &files.authorities {
        Some(pem) => certificates(pem, "ca_file")?,
        None => rustls_native_certs::load_native_certs().certs,
    });
    let builder = ClientConfig::builder_with_provider(Arc::new(
        rustls::crypto::aws_lc_rs::default_provider(),
    ))
    .with_safe_default_protocol_versions()
    .map_err(|error| Error::invalid(format!("cannot set up TLS: {error}")))?
    .with_root_certificates(roots);
    let config = match &files.identity {
        Some((chain, key)) => {
            let key =
                PrivateKeyDer::from_pem_slice(key).map_err(|error| unusable("key_file", error))?;
            let with_identity =
                builder.with_client_auth_cert(certificates(chain, "cert_file")?, key);
            with_identity.map_err(|error| unusable("key_file", error))?
        }
        None => builder.with_no_client_auth(),
    };
    Ok(Arc::new(config).into())
}

fn certificates(pem: &[u8], option: &str) -> Result<Vec<CertificateDer<'static>>> {
    match CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>() {
        Ok(all) if all.is_empty() => Err(unusable(option, "it holds no PEM certificate")),
        read => read.map_err(|error| unusable(option, error)),
    }
}

fn unusable(option: &str, cause: impl Display) -> Error {
    Error::invalid(format!("cannot use the `{option}`: {cause}"))
}
