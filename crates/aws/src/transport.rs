//! The HTTP client: its roots of trust, its proxy and its pool of connections.

use std::path::PathBuf;
use std::time::Duration;

use aws_smithy_http_client::proxy::ProxyConfig;
use aws_smithy_http_client::tls::rustls_provider::CryptoMode;
use aws_smithy_http_client::tls::{Provider, TlsContext, TrustStore};
use aws_smithy_http_client::{Builder, Connector, ConnectorBuilder};
use aws_smithy_runtime_api::client::http::{
    HttpConnectorSettings, SharedHttpClient, SharedHttpConnector, http_client_fn,
};
use rustls::RootCertStore;
use rustls_pki_types::CertificateDer;
use rustls_pki_types::pem::PemObject;

use super::faults::root_cause;

/// A connection can die unseen while Lambda has the process frozen, and a call on it would wait out its time-out.
const REUSE_WITHIN: Duration = Duration::from_secs(5);
/// The SDK's own default, which outlasts two lost SYN packets.
const CONNECT_WITHIN: Duration = Duration::from_millis(3100);

/// `AWS_CA_BUNDLE` replaces the system's roots, as it does in the AWS CLI.
pub fn roots(system: fn() -> Result<TrustStore, String>) -> Result<TrustStore, String> {
    let Some(path) = std::env::var_os("AWS_CA_BUNDLE").filter(|path| !path.is_empty()).map(PathBuf::from) else {
        return system();
    };
    let bundle = std::fs::read(&path).map_err(|error| format!("cannot be read: {error}"));
    bundle.and_then(checked).map_err(|why| format!("AWS_CA_BUNDLE is {path:?}, which {why}"))
}

/// The SDK would panic on a bundle that it cannot parse, or on one certificate in it.
fn checked(bundle: Vec<u8>) -> Result<TrustStore, String> {
    let certificates: Vec<_> = CertificateDer::pem_slice_iter(&bundle).collect::<Result<_, _>>().unwrap_or_default();
    if certificates.is_empty() {
        return Err("is not a file of PEM certificates".into());
    }
    for (number, certificate) in (1..).zip(certificates) {
        RootCertStore::empty().add(certificate).map_err(|_| format!("holds no valid certificate in block {number}"))?;
    }
    Ok(TrustStore::empty().with_pem_certificate(bundle))
}

/// The SDK's default reads each root twice, from the bundle and from its own file, which slows a cold start.
pub fn system_bundle() -> Result<TrustStore, String> {
    let Some(bundle) = openssl_probe::probe().cert_file.and_then(|bundle| std::fs::read(bundle).ok()) else {
        return Ok(TrustStore::default());
    };
    match std::env::var_os("SSL_CERT_FILE") {
        Some(path) => checked(bundle).map_err(|why| format!("SSL_CERT_FILE is {path:?}, which {why}")),
        // Lambda's own bundle is sound, and a check would parse it a second time.
        None => Ok(TrustStore::empty().with_pem_certificate(bundle)),
    }
}

/// One connector serves every service, so a cold start parses the roots once. That is over half of its work.
pub fn single_pool(roots: TrustStore) -> Result<SharedHttpClient, String> {
    let connector = single_connector(roots)?;
    Ok(http_client_fn(move |_, _| connector.clone()))
}

pub fn single_connector(roots: TrustStore) -> Result<SharedHttpConnector, String> {
    let settings = HttpConnectorSettings::builder().connect_timeout(CONNECT_WITHIN).build();
    Ok(SharedHttpConnector::new(connector(Connector::builder().connector_settings(settings), tls(roots)?)))
}

/// The services share one pool. A person's credential providers set time-outs of their own, and each gets another.
pub fn pool_for_each_time_out(roots: TrustStore) -> Result<SharedHttpClient, String> {
    let tls = tls(roots)?;
    Ok(Builder::new().build_with_connector_fn(move |settings, parts| {
        let mut builder = Connector::builder();
        builder.set_connector_settings(settings.cloned()).set_sleep_impl(parts.and_then(|parts| parts.sleep_impl()));
        connector(builder, tls.clone())
    }))
}

fn tls(roots: TrustStore) -> Result<TlsContext, String> {
    TlsContext::builder().with_trust_store(roots).build().map_err(|error| root_cause(&error))
}

fn connector(builder: ConnectorBuilder, tls: TlsContext) -> Connector {
    let builder = builder.pool_idle_timeout(REUSE_WITHIN).proxy_config(ProxyConfig::from_env());
    builder.tls_provider(Provider::Rustls(CryptoMode::Ring)).tls_context(tls).build()
}
